package marathon

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
)

// These labels are read here and not passed on, since only the app's definition gives them meaning.
const (
	portLabel      = "muster.port"
	portIndexLabel = "muster.port_index"
	ipIndexLabel   = "muster.ip_index"
)

// inheritedLabels say how a task is reached, or limit who reaches it. None of them exposes a port.
var inheritedLabels = []string{
	"muster.enable", "muster.weight", "muster.address_mode", ipIndexLabel, "muster.gateway", "muster.listener",
}

// tags are labels as key=value. Of two with one key, the later counts.
type tags []string

func tagsOf(labels map[string]string) tags {
	var all tags
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, key+"="+labels[key])
	}
	return all
}

// cutTag splits a tag into its key and value, as loosely as the native tags are read.
func cutTag(tag string) (key, value string) {
	key, value, _ = strings.Cut(tag, "=")
	return strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
}

func (t tags) lookUp(key string) (value string, found bool) {
	for _, tag := range slices.Backward(t) {
		if candidate, value := cutTag(tag); candidate == key {
			return value, true
		}
	}
	return "", false
}

func (t tags) without(keys ...string) tags {
	return slices.DeleteFunc(slices.Clone(t), func(tag string) bool {
		key, _ := cutTag(tag)
		return slices.Contains(keys, key)
	})
}

// inherited is what a further port takes from its app: the inherited labels and an allow list, however
// they are spelt. A route's access rules are the app's own, unless the app has no route for one of them.
// They then hold for each port that has labels of its own, since they may be meant for its routes.
func (t tags) inherited(own tags) tags {
	t = t.without(portLabel, portIndexLabel)
	sharesGuards := slices.ContainsFunc(own, nativetags.IsNative) && nativetags.Parse(t.without(ipIndexLabel), "").LostGuard != ""
	return slices.DeleteFunc(t, func(tag string) bool {
		if key, _ := cutTag(tag); slices.Contains(inheritedLabels, key) {
			return false
		}
		if !nativetags.IsNative(tag) || !nativetags.Restricts(tag) {
			return true
		}
		settings := nativetags.Parse([]string{tag}, "")
		return settings.Guarded && !settings.Restricted && !sharesGuards
	})
}

// wantsHost reports whether tasks are to be dialled on their agent. A label overrules the operator's default.
func (t tags) wantsHost(byDefault bool) bool {
	if mode, found := t.lookUp("muster.address_mode"); found {
		return strings.EqualFold(mode, string(catalog.AddressHost))
	}
	return byDefault
}

// ipIndex returns which of a task's IPs is to be dialled.
func (t tags) ipIndex() (int, error) {
	value, found := t.lookUp(ipIndexLabel)
	if !found {
		return 0, nil
	}
	index, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("label %s=%q is not an index: want 0 for a task's first IP, 1 for its second", ipIndexLabel, value)
	}
	return int(index), nil
}

// target is the port of a service: one that the app declares, a bare number, or neither.
type target struct {
	declared *port
	number   uint16
}

// mainTarget is the port of the app's own service. Beside an error it returns the default.
func (t tags) mainTarget(ports []port) (target, error) {
	first := target{declared: findPort(ports, func(port) bool { return true })}
	value, byPort := t.lookUp(portLabel)
	index, byIndex := t.lookUp(portIndexLabel)
	var picked target
	var label string
	switch {
	case byPort && byIndex:
		return first, fmt.Errorf("labels %s and %s both pick the port: want one of them", portLabel, portIndexLabel)
	case byPort:
		picked, label = targetFor(value, ports), fmt.Sprintf("%s=%q", portLabel, value)
	case byIndex:
		picked.declared = findPort(ports, func(p port) bool { return strconv.Itoa(p.index) == index })
		label = fmt.Sprintf("%s=%q", portIndexLabel, index)
	default:
		return first, nil
	}
	if picked == (target{}) {
		return first, fmt.Errorf("label %s picks none of the app's TCP ports, which are: %s", label, describePorts(ports))
	}
	return picked, nil
}

// targetFor reads the value of muster.port. Any number that the app declares means that port, so that neither a
// service port nor a number of the other network is ever dialled.
func targetFor(value string, ports []port) target {
	named := findPort(ports, func(p port) bool { return value != "" && p.name == value || p.indexKey() == value })
	parsed, err := strconv.ParseUint(value, 10, 16)
	if named != nil || err != nil || parsed == 0 {
		return target{declared: named}
	}
	number := int(parsed)
	if declared := cmp.Or(
		findPort(ports, func(p port) bool { return p.containerPort == number }),
		findPort(ports, func(p port) bool { return p.hostPort == number }),
		findPort(ports, func(p port) bool { return p.servicePort == number }),
	); declared != nil {
		return target{declared: declared}
	}
	return target{number: uint16(parsed)}
}

func describePorts(ports []port) string {
	var words []string
	for _, p := range ports {
		if p.tcp {
			words = append(words, strings.TrimSpace(strconv.Itoa(p.index)+" "+p.name))
		}
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}

// reportUDPLabels reports Muster's labels on the ports that have no service.
func (d *draft) reportUDPLabels() {
	for _, p := range d.ports {
		if !p.tcp && slices.ContainsFunc(tagsOf(p.labels), nativetags.IsNative) {
			d.report(fmt.Sprintf("port %s has muster.* labels, and is not a TCP port", p.suffix()),
				"give it the protocol tcp, or move the labels; until then they are ignored")
		}
	}
}

// addPortLabels puts the port's own labels over the app's, and takes out those that are read here.
func (d *draft) addPortLabels() {
	if p := d.target.declared; p != nil {
		own := tagsOf(p.labels)
		if len(own.without(portLabel, portIndexLabel)) < len(own) {
			d.report(fmt.Sprintf("%s and %s mean nothing on a port", portLabel, portIndexLabel),
				"move the label to the app; until then it is ignored")
		}
		d.tags = slices.Concat(d.tags, own)
	}
	d.reportUnusedLabels()
	var err error
	d.ipIndex, err = d.tags.ipIndex()
	d.labelErr = cmp.Or(d.labelErr, err)
	if d.labelErr != nil {
		d.report(d.labelErr.Error(), "correct the label; until then the service gets no traffic")
	}
	d.tags = d.tags.without(portLabel, portIndexLabel, ipIndexLabel)
}

// reportUnusedLabels reports Muster's labels that the other lists have in the place of the draft's port.
// The app's own service also answers for those past its last port. One that may be an access rule
// stops the service's traffic.
func (d *draft) reportUnusedLabels() {
	for _, list := range d.app.portLists() {
		for i, declared := range *list {
			own := d.target.declared != nil && d.target.declared.index == i
			if !own && (d.idSuffix != "" || i < len(d.ports)) {
				continue
			}
			for _, tag := range tagsOf(declared.Labels) {
				if !nativetags.IsNative(tag) || slices.Contains(d.tags, tag) {
					continue
				}
				key, _ := cutTag(tag)
				err := fmt.Errorf("label %q is in a list of ports that the app's network mode does not use", key)
				if nativetags.Restricts(tag) {
					d.labelErr = cmp.Or(d.labelErr, err)
				} else {
					d.report(err.Error(), "move it to the list that is used, or to the app; until then it is ignored")
				}
			}
		}
	}
}
