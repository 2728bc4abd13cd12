// Package marathonlb reads the HAPROXY_* labels of marathon-lb.
package marathonlb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// The limits on one app.
const (
	maxPorts       = 256
	maxLabels      = 1024
	maxLabelLength = 32 << 10
)

const everyGroup = "*"

type parser struct{ fleet.MarathonLBOptions }

// New returns the parser for a fleet.
func New(f *fleet.Fleet) (dialect.Parser, error) {
	p := parser{f.Tags.MarathonLB}
	if len(p.Groups) == 0 {
		p.Groups = []string{f.Name, "external"}
	} else if i := slices.IndexFunc(p.Groups, isNoGroup); i >= 0 {
		return nil, fmt.Errorf("marathon_lb.groups: %q is not the name of one group", p.Groups[i])
	}
	allowed := func(r fleet.PortRange) bool { return r.First <= p.AppIDPort && p.AppIDPort <= r.Last }
	if p.AppIDPort != 0 && !slices.ContainsFunc(f.Ports, allowed) {
		return nil, fmt.Errorf("marathon_lb.app_id_port: %d is not among the fleet's tcp_ports", p.AppIDPort)
	}
	return p, nil
}

func isNoGroup(name string) bool { return name == "" || strings.Contains(name, ",") }

// app is the state of one call of Read.
type app struct {
	dialect.Reading
	labels labels
	// id is the deployment group's, if there is one.
	id       string
	declared []catalog.AppPort
	// notMarathon marks a service that is not Marathon's. It is read as an app with one port.
	notMarathon bool
	// portlessGuard is a label of no port that may be an access rule, and so closes them all.
	portlessGuard string
}

func (p parser) Read(subject dialect.Subject) dialect.Reading {
	a := &app{id: "/" + subject.Service.Name, declared: make([]catalog.AppPort, 1), notMarathon: subject.App == nil}
	if !a.notMarathon {
		a.id, a.declared = subject.App.ID, subject.App.Ports
	}
	var err error
	a.labels, err = readLabels(subject.Tags)
	if err == nil && len(a.declared) > maxPorts && p.takes(a.labels.ofApp("GROUP")) {
		err = fmt.Errorf("the app has more than %d ports", maxPorts)
	}
	if err != nil {
		a.Report(prefix+"*", err, "stay within the limit; until then marathon-lb's labels give no route")
		return a.Reading
	}
	if a.notMarathon && len(a.labels) == 0 {
		return dialect.Reading{}
	}

	var served []*port
	for index, declared := range a.declared[:min(len(a.declared), maxPorts)] {
		if candidate := (&port{app: a, index: index, AppPort: declared}); p.serves(candidate) {
			served = append(served, candidate)
		}
	}
	if len(served) == 0 && !p.takes(a.labels.ofApp("GROUP")) {
		return dialect.Reading{}
	}
	a.joinDeploymentGroup()
	a.reportPortlessLabels()
	for _, each := range served {
		each.read()
	}
	p.addAppIDRoute(served)
	return a.Reading
}

func (p parser) takes(groups label) bool {
	return slices.Contains(p.Groups, everyGroup) || slices.ContainsFunc(strings.Split(groups.value, ","), func(group string) bool {
		return slices.Contains(p.Groups, strings.TrimSpace(group))
	})
}

func (p parser) serves(candidate *port) bool {
	enabled := candidate.label("ENABLED")
	return p.takes(cmp.Or(candidate.label("GROUP"), candidate.labels.ofApp("GROUP"))) && (enabled.isTrue() || !enabled.isSet() && !p.StrictMode)
}

func (a *app) joinDeploymentGroup() {
	if group := a.labels.ofApp("DEPLOYMENT_GROUP"); group.value != "" {
		a.id = "/" + strings.TrimPrefix(group.value, "/")
		a.Warn(group.key, errors.New("the group's apps share one pool, but old tasks are not drained as new ones turn healthy"),
			"scale the old app down to move its traffic; zdd.py, which asks HAProxy, cannot do that here")
	}
}

// addAppIDRoute adds the route by X-Marathon-App-Id. It leads to the HTTP port with the lowest service port, as in
// marathon-lb.
func (p parser) addAppIDRoute(served []*port) {
	served = slices.DeleteFunc(served, func(each *port) bool { return !each.http })
	if p.AppIDPort == 0 || len(served) == 0 {
		return
	}
	first := slices.MinFunc(served, func(a, b *port) int { return cmp.Compare(a.ServicePort, b.ServicePort) })
	rule := routing.When(routing.HeaderMatches("X-Marathon-App-Id", "(?i)^"+regexp.QuoteMeta(first.id)+"$"))
	if err := rule.Validate(); err != nil {
		first.Report(prefix+"*", fmt.Errorf("the app's ID cannot be matched in X-Marathon-App-Id: %w", err), "give it a short ID in ASCII")
		return
	}
	first.addRoute(routing.Route{
		Placement: routing.Placement{Name: "app-id", Tags: "marathon_lb.app_id_port", Port: p.AppIDPort},
		Rule:      rule, Steps: first.stepsForAnyHost(),
	})
}

const prefix = "HAPROXY_"

// appNames are the labels of a whole app. Most of them only steer the deployment script.
var appNames = []string{
	"GROUP", "DEPLOYMENT_GROUP", "DEPLOYMENT_STARTED_AT", "DEPLOYMENT_TARGET_INSTANCES", "DEPLOYMENT_NEW_INSTANCES",
	"DEPLOYMENT_COLOUR", "DEPLOYMENT_ALT_PORT", "APP_ID",
}

// httpNames are the labels of a port that mean nothing in TCP mode.
var httpNames = []string{
	"VHOST", "PATH", "STICKY", "REDIRECT_TO_HTTPS", "USE_HSTS",
	"HTTP_BACKEND_PROXYPASS_PATH", "HTTP_BACKEND_REVPROXY_PATH", "HTTP_BACKEND_REDIR",
}

// portNames are all the labels of a port that are honoured.
var portNames = slices.Concat(httpNames, []string{
	"GROUP", "ENABLED", "MODE", "PORT", "BIND_ADDR", "SSL_CERT", "BALANCE", "BACKEND_WEIGHT",
	"BACKEND_NETWORK_ALLOWED_ACL", "AUTH", "BACKEND_HEALTHCHECK_PORT_INDEX",
})

// label is one HAPROXY_* label. The zero value is an absent one.
type label struct{ key, value string }

func (l label) isSet() bool { return l.key != "" }

func (l label) isTrue() bool {
	return slices.Contains([]string{"true", "t", "yes", "y"}, strings.ToLower(l.value))
}

// String returns KEY=VALUE, and must not be called for a label that may hold a secret.
func (l label) String() string {
	if !l.isSet() {
		return ""
	}
	return fmt.Sprintf("%s=%.200s", l.key, l.value)
}

// wholeApp is the index of a label that names no port.
const wholeApp = -1

type labelName struct {
	index int
	name  string
}

type labels map[labelName]label

var indexed = regexp.MustCompile(`^(0|[1-9]\d{0,8})_(.*)$`)

func readLabels(tags []string) (labels, error) {
	all := labels{}
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		name, ours := strings.CutPrefix(key, prefix)
		// HAPROXY_HTTP is haproxy-consul's.
		if !ours || name == "HTTP" {
			continue
		}
		if len(tag) > maxLabelLength {
			return nil, fmt.Errorf("label %.80q is longer than %d bytes", key, maxLabelLength)
		}
		index := wholeApp
		if parts := indexed.FindStringSubmatch(name); parts != nil {
			index, _ = strconv.Atoi(parts[1]) // It has nine digits at most.
			name = parts[2]
		}
		all[labelName{index, name}] = label{key, strings.TrimSpace(value)}
		if len(all) > maxLabels {
			return nil, fmt.Errorf("there are more than %d such labels", maxLabels)
		}
	}
	return all, nil
}

func (l labels) ofApp(name string) label { return l[labelName{wholeApp, name}] }

// names returns the names of the labels whose index is wanted, sorted by key.
func (l labels) names(wanted func(index int) bool) []labelName {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(l)), func(n labelName) bool { return !wanted(n.index) })
	slices.SortFunc(names, func(a, b labelName) int { return strings.Compare(l[a].key, l[b].key) })
	return names
}

// reportPortlessLabels reports the labels that belong to none of the app's ports.
func (a *app) reportPortlessLabels() {
	for _, n := range a.labels.names(func(index int) bool { return index == wholeApp || index >= len(a.declared) }) {
		switch key := a.labels[n].key; {
		case n.index == wholeApp && slices.Contains(appNames, n.name):
		case dialect.ResemblesAccessRule(n.name) || n.index == wholeApp && mayGuard(n.name):
			a.portlessGuard = key
			a.Report(key, errors.New("it is for none of the app's ports, and looks like an access rule"), "give it the index of a port, counted from 0; until then every port refuses everybody")
		case n.index != wholeApp:
			a.Warn(key, fmt.Errorf("there is no port with index %d", n.index), "count the ports from 0; until then it is ignored")
		default:
			a.Warn(key, errors.New("marathon-lb has no such label for a whole app"), "give it a port's index, as in HAPROXY_0_VHOST, or remove it; until then it is ignored")
		}
	}
}
