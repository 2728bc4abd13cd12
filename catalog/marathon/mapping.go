package marathon

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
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
	// onHost says that tasks are dialled on their agent, and not on their own IP.
	onHost bool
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

func (d *draft) report(cause, fix string) {
	d.problems = append(d.problems, catalog.Problem{Subject: d.subject, Cause: cause, Fix: fix})
}

func (m mapper) service(d *draft) catalog.Service {
	name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: d.name}
	service := catalog.Service{Name: name, Tags: d.tags, App: d.catalogApp()}
	// Marathon does not say when an app was made. This at least outlives scaling and task restarts.
	sequence := milliseconds(cmp.Or(d.app.VersionInfo.LastConfigChangeAt, d.app.Version))
	d.onHost = d.mode != containerNetwork || d.tags.wantsHost(m.forceHost)
	for i := range d.app.Tasks {
		service.Instances = append(service.Instances, m.instance(d, &d.app.Tasks[i], sequence))
	}
	service.Problems = d.problems
	return service
}

// instance maps one task on the draft's port, and adds its problems to the draft.
func (m mapper) instance(d *draft, task *wireTask, sequence uint64) catalog.Instance {
	instance := catalog.Instance{
		ID:         task.ID + d.idSuffix,
		Node:       catalog.Node{Name: task.Host, Address: task.Host},
		Conditions: m.checks[taskKey{d.app.ID, task.ID}].conditions(task),
		Sequence:   sequence,
		Origin:     d.subject,
	}
	unreachable := d.setPairs(&instance, task)
	if other := d.addressOfOtherPorts(&instance); other != nil && unreachable != nil && task.running() {
		instance.Address = *other
		if d.onHost {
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

// catalogApp describes the app and all its ports, for the dialects that read other tools' labels.
func (d *draft) catalogApp() *catalog.App {
	app := &catalog.App{ID: d.app.ID, Further: d.idSuffix != ""}
	for _, p := range d.ports {
		app.Ports = append(app.Ports, catalog.AppPort{
			Name: p.name, UDP: !p.tcp, Check: d.app.checkOf(p.index),
			ServicePort: address.PortNumber(cmp.Or(p.servicePort, d.app.listedPort(p.index))),
		})
	}
	return app
}

// flatten turns /shop/web into shop-web.
func flatten(appID string) string {
	return strings.ReplaceAll(strings.Trim(appID, "/"), "/", "-")
}

// owners maps each name that is taken to the subject that has it.
type owners map[string]string

// assign gives each draft the name that it wants, or else that name with a suffix of its own.
// The outcome depends on IDs alone, so that every replica and every restart agrees on it.
func (o owners) assign(drafts []*draft) {
	slices.SortStableFunc(drafts, func(a, b *draft) int {
		return cmp.Or(cmp.Compare(strings.Count(a.app.ID, "/"), strings.Count(b.app.ID, "/")), cmp.Compare(a.app.ID, b.app.ID))
	})
	var displaced []*draft
	for _, d := range drafts {
		if o[d.name] == "" {
			o[d.name] = d.subject
		} else {
			displaced = append(displaced, d)
		}
	}
	for _, d := range displaced {
		wanted, sum := d.name, sha256.Sum256([]byte(d.subject))
		for o[d.name] != "" {
			d.name += fmt.Sprintf("-%x", sum[:3])
		}
		o[d.name] = d.subject
		d.report(fmt.Sprintf("the name %s belongs to %s, so this service is named %s", wanted, o[wanted], d.name), "rename one of them")
	}
}
