package marathon

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
)

// tracker turns each full read of the apps into an update. It is all that a source remembers between reads.
type tracker struct {
	forceHost bool
	apps      map[string]*wireApp
	checks    map[taskKey]checkState
	// interrupted means that a read has failed since the last good one, so there may be a new leader.
	interrupted bool
	// reported is nil until the first update. It lacks the output of checks, which may differ at every run.
	reported map[string]catalog.Service
}

// replace takes every app that there is, and returns what has changed.
func (t *tracker) replace(answer []wireApp) catalog.Update {
	update := catalog.Update{Complete: t.reported == nil}
	t.apps, update.Problems = t.usableApps(answer)
	t.checks, t.interrupted = t.nextCheckStates(time.Now()), false

	services := map[string]catalog.Service{}
	for _, service := range (mapper{t.forceHost, t.checks}).services(slices.Collect(maps.Values(t.apps))) {
		services[service.Name.Name] = withoutOutputs(service)
		if !reflect.DeepEqual(services[service.Name.Name], t.reported[service.Name.Name]) {
			update.Services = append(update.Services, service)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.reported)) {
		if _, kept := services[name]; !kept {
			update.Removed = append(update.Removed, t.reported[name].Name)
		}
	}
	t.reported = services
	return update
}

// withoutOutputs returns a service without the output of its checks. It does not change its argument.
func withoutOutputs(service catalog.Service) catalog.Service {
	hasOutput := func(i catalog.Instance) bool {
		return slices.ContainsFunc(i.Conditions, func(c catalog.Condition) bool { return c.Output != "" })
	}
	if !slices.ContainsFunc(service.Instances, hasOutput) {
		return service
	}
	service.Instances = slices.Clone(service.Instances)
	for i := range service.Instances {
		conditions := slices.Clone(service.Instances[i].Conditions)
		for j := range conditions {
			conditions[j].Output = ""
		}
		service.Instances[i].Conditions = conditions
	}
	return service
}

// usableApps returns the apps by ID. The last good definition stands in for a malformed one, whose tasks go on
// changing.
func (t *tracker) usableApps(answer []wireApp) (map[string]*wireApp, []catalog.Problem) {
	apps := make(map[string]*wireApp, len(answer))
	var problems []catalog.Problem
	nameless := func(app wireApp) bool { return flatten(app.ID) == "" }
	if slices.ContainsFunc(answer, nameless) {
		// Such an entry may stand for any app, so none can be called gone.
		maps.Copy(apps, t.apps)
		problems = append(problems, catalog.Problem{
			Subject: "the list of apps", Cause: "an entry has no ID", Fix: "correct it; until then no app is removed",
		})
	}
	for _, app := range slices.DeleteFunc(answer, nameless) {
		if app.invalid != "" {
			last := t.apps[app.ID]
			problems = append(problems, malformed(&app, last != nil))
			if last == nil {
				continue
			}
			app = last.updatedBy(&app)
		}
		slices.SortStableFunc(app.Tasks, func(a, b wireTask) int { return cmp.Compare(a.ID, b.ID) })
		apps[app.ID] = &app
	}
	return apps, problems
}

func malformed(app *wireApp, known bool) catalog.Problem {
	meanwhile := "it is left out"
	if known {
		meanwhile = "its last good definition stays in use, with the labels that can be read"
	}
	return catalog.Problem{
		Subject: "app " + app.ID, Cause: "its definition cannot be read: " + app.invalid, Fix: "correct it; until then " + meanwhile,
	}
}

func (t *tracker) nextCheckStates(now time.Time) map[taskKey]checkState {
	checks := make(map[taskKey]checkState, len(t.checks))
	for _, app := range t.apps {
		for i := range app.Tasks {
			key := taskKey{app.ID, app.Tasks[i].ID}
			last := t.checks[key]
			if t.interrupted && !last.checkedSince.IsZero() {
				// A new leader has no results either, and checks every task again.
				last.checkedSince = now
			}
			checks[key] = nextCheckState(app, &app.Tasks[i], last, now)
		}
	}
	return checks
}

func (t *tracker) awaitsReadiness() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.apps)), (*wireApp).awaitsReadiness)
}

// updatedBy returns a definition with the tasks and labels of a later, malformed one on top, as far as those
// could be read. The later one may have added an access rule.
func (a *wireApp) updatedBy(later *wireApp) wireApp {
	app := *a
	if later.Tasks != nil {
		app.Tasks = later.Tasks
	}
	app.Labels = overlaid(a.Labels, later.Labels)
	if a.IPAddress != nil {
		app.IPAddress = new(*a.IPAddress)
	}
	for kind, list := range app.portLists() {
		*list = slices.Clone(*list)
		for i, declared := range *later.portLists()[kind] {
			if i < len(*list) {
				(*list)[i].Labels = overlaid((*list)[i].Labels, declared.Labels)
			}
		}
	}
	return app
}

// overlaid returns the earlier labels with the later ones on top.
func overlaid(earlier, later map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, earlier)
	for key, value := range later {
		// A value of the wrong type is decoded as empty.
		labels[key] = cmp.Or(value, earlier[key])
	}
	return labels
}
