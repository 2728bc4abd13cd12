package marathon

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
)

// draft is a service in the making: one port of one app.
type draft struct {
	app    *wireApp
	mode   networkMode
	ports  []port
	target target
	tags   tags

	name string
	// subject names the app, and a further port, as people know them.
	subject string
	// idSuffix is added to a task's ID for a further port, and is empty for the app's own service. A sidecar goes by the
	// bare ID.
	idSuffix string
	ipIndex  int
	// labelErr is a bad label without which the address would be a guess, or the service might be open.
	labelErr error
	problems []catalog.Problem
}

// mapper turns apps into services. It is pure.
type mapper struct {
	forceHost bool
	checks    map[taskKey]checkState
}

type taskKey struct{ app, task string }

// services returns each app's own service, and one for each of its further TCP ports.
func (m mapper) services(apps []*wireApp) []catalog.Service {
	var mains, further []*draft
	for _, app := range apps {
		mains = append(mains, mainDraft(app))
	}
	// Apps are named first, so that no port takes the name of an app.
	names := owners{}
	names.assign(mains)
	for _, d := range mains {
		further = append(further, d.furtherDrafts()...)
	}
	names.assign(further)

	var services []catalog.Service
	for _, d := range slices.Concat(mains, further) {
		services = append(services, m.service(d))
	}
	return services
}

// mainDraft starts an app's own service.
func mainDraft(app *wireApp) *draft {
	d := &draft{
		app: app, mode: app.networkMode(), ports: app.ports(), tags: tagsOf(app.Labels),
		name: flatten(app.ID), subject: "app " + app.ID,
	}
	d.target, d.labelErr = d.tags.mainTarget(d.ports)
	d.addPortLabels()
	d.reportUDPLabels()
	return d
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

// furtherDrafts starts a service for each TCP port that the app's own service does not use.
func (d *draft) furtherDrafts() []*draft {
	var drafts []*draft
	for i := range d.ports {
		p := &d.ports[i]
		if !p.tcp || p == d.target.declared {
			continue
		}
		further := &draft{
			app: d.app, mode: d.mode, ports: d.ports, target: target{declared: p}, tags: tagsOf(d.app.Labels).inherited(tagsOf(p.labels)),
			name: d.name + "-" + flatten(p.suffix()), subject: d.subject + ", port " + p.suffix(), idSuffix: ":" + p.suffix(),
		}
		further.addPortLabels()
		drafts = append(drafts, further)
	}
	return drafts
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

func (d *draft) report(cause, fix string) {
	d.problems = append(d.problems, catalog.Problem{Subject: d.subject, Cause: cause, Fix: fix})
}

func (m mapper) service(d *draft) catalog.Service {
	name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: d.name}
	service := catalog.Service{Name: name, Tags: d.tags, App: d.catalogApp()}
	// Marathon does not say when an app was made. This at least outlives scaling and task restarts.
	sequence := milliseconds(cmp.Or(d.app.VersionInfo.LastConfigChangeAt, d.app.Version))
	wantsHost := d.tags.wantsHost(m.forceHost)
	for i := range d.app.Tasks {
		service.Instances = append(service.Instances, m.instance(d, &d.app.Tasks[i], sequence, wantsHost))
	}
	service.Problems = d.problems
	return service
}

// instance maps one task on the draft's port, and adds its problems to the draft.
func (m mapper) instance(d *draft, task *wireTask, sequence uint64, wantsHost bool) catalog.Instance {
	instance := catalog.Instance{
		ID:         task.ID + d.idSuffix,
		Node:       catalog.Node{Name: task.Host, Address: task.Host},
		Conditions: m.checks[taskKey{d.app.ID, task.ID}].conditions(task),
		Sequence:   sequence,
		Origin:     d.subject,
	}
	unreachable := d.setPairs(&instance, task, wantsHost)
	var other *catalog.Address
	if unreachable != nil && task.running() {
		other = d.addressOfOtherPorts(&instance, wantsHost)
	}
	if other != nil {
		instance.Address = *other
		if d.usesHost(wantsHost) {
			instance.Host = other
		} else {
			instance.Driver = other
		}
		d.report(fmt.Sprintf("task %q gets traffic only on its further ports: %v", task.ID, unreachable),
			"pick a port that it has with muster.port_index")
		unreachable = nil
	}
	// Without this, the address that it lacks would be reported in place of the reason.
	instance.Unregistered = task.invalid != "" || !task.running() && !task.unseen() || d.labelErr != nil || unreachable != nil
	switch {
	case task.invalid != "":
		if d.idSuffix == "" {
			d.report(fmt.Sprintf("task %q cannot be used: %s", task.ID, task.invalid), "correct or remove it; until then it gets no traffic")
		}
	case d.labelErr != nil:
		instance.Conditions = append(instance.Conditions, critical(d.labelErr.Error()))
	case unreachable != nil && task.running():
		instance.Conditions = append(instance.Conditions, critical(unreachable.Error()))
		d.report(fmt.Sprintf("task %q gets no traffic: %v", task.ID, unreachable),
			"check the app's ports and labels; during a deployment this may end by itself")
	}
	return instance
}
