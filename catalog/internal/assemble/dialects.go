package assemble

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// Fleet is a gateway fleet with the parsers of its dialects.
type Fleet struct {
	*fleet.Fleet
	Parsers []dialect.Parser
}

// readDialects adds what the tags of other tools ask of each fleet that reads them.
func (a *assembly) readDialects() {
	guarded := slices.ContainsFunc(a.membersOrDefault(), func(m member) bool { return m.settings.Guarded })
	for _, f := range a.Fleets {
		if !slices.Contains(f.Namespaces, a.Service.Name.Namespace) {
			continue
		}
		if f.Tags.ExposeByDefault && len(f.Parsers) == 0 {
			a.addDefaultRoute(f.Fleet)
		}
		// Only an app's own service has all of its labels.
		if a.Service.App != nil && a.Service.App.Further {
			continue
		}
		for i, parser := range f.Parsers {
			others := slices.Concat(f.Parsers[:i], f.Parsers[i+1:])
			r := dialectReading{assembly: a, fleet: f.Name, parser: parser, readings: map[subjectKey]*dialect.Reading{}}
			exposes := f.Tags.ExposeByDefault || f.Tags.ForTraefikOn(a.Source).ExposeByDefault
			r.guarded = guarded || exposes && slices.ContainsFunc(others, a.hasAccessRulesIn)
			r.agree()
		}
	}
}

func (a *assembly) hasAccessRulesIn(parser dialect.Parser) bool {
	seen := map[subjectKey]bool{}
	for _, m := range a.membersOrDefault() {
		if key := keyOf(m); !seen[key] {
			seen[key] = true
			if reading := parser.Read(a.subjectOf(m)); reading.Guards() {
				return true
			}
		}
	}
	return false
}

// addDefaultRoute gives a host to a service whose tags say nothing of gateways. A dialect has a default of its own.
func (a *assembly) addDefaultRoute(f *fleet.Fleet) {
	optsInOrOut := func(m member) bool {
		return m.settings.Disabled || m.hasRoutes() || len(m.settings.Mistakes) > 0 || m.settings.Protocol == catalog.TCP
	}
	if slices.ContainsFunc(a.membersOrDefault(), optsInOrOut) {
		return
	}
	host := a.result.Name.Name
	if namespace := a.result.Name.Namespace; namespace != catalog.DefaultNamespace {
		host += "." + namespace
	}
	rule := routing.When(routing.HostIs(strings.TrimSuffix(host+"."+f.Tags.Domain, ".")))
	valid := a.validate("expose_by_default", rule.Validate())
	if valid {
		a.result.Routes = appendNew(a.result.Routes, routing.Route{Placement: routing.Placement{Tags: "expose_by_default", Gateways: []string{f.Name}}, Rule: rule})
	}
}

// dialectReading is the work on one service as one fleet reads it in one dialect.
type dialectReading struct {
	*assembly
	fleet    string
	parser   dialect.Parser
	readings map[subjectKey]*dialect.Reading
	// guarded says that the native tags, or another dialect of the fleet, have access rules.
	guarded bool
}

type subjectKey struct {
	tags, datacenter string
	connect          bool
	container        *catalog.Container
}

func keyOf(m member) subjectKey {
	return subjectKey{strings.Join(m.Tags, "\x00"), m.Node.Datacenter, m.hasInboundSidecar(), m.Container}
}

func (a *assembly) subjectOf(m member) dialect.Subject {
	return dialect.Subject{
		Source:  a.Source,
		Service: a.Service.Name, Tags: slices.Concat(a.Service.Tags, m.Tags), Datacenter: m.Node.Datacenter, App: a.Service.App, Connect: m.hasInboundSidecar(),
		Container: m.Container,
	}
}

// of returns what a member's tags ask for. Members with the same tags share one reading.
func (r *dialectReading) of(m member) *dialect.Reading {
	key := keyOf(m)
	reading := r.readings[key]
	if reading == nil {
		reading = r.read(r.subjectOf(m))
		if m.settings.LostGuard != "" {
			refuseRoutes(reading, m.settings.LostGuard)
		}
		r.readings[key] = reading
		for _, mistake := range reading.Mistakes {
			r.reportTags(m.Origin, mistake)
		}
		for _, route := range reading.Dropped {
			route.Gateway = r.fleet
			r.addDropped(route)
		}
	}
	return reading
}

// refuseRoutes makes a dialect's routes refuse their traffic, for an instance with a native tag that may be an access
// rule and guards no route.
func refuseRoutes(reading *dialect.Reading, guard string) {
	if len(reading.Routes)+len(reading.TCPRoutes)+len(reading.Memberships) == 0 {
		return
	}
	cause := fmt.Sprintf("tag %q may be an access rule, and the routes of another tool's tags cannot honour it", guard)
	reading.RefuseTraffic(cause)
	reading.Mistakes = append(reading.Mistakes, catalog.Problem{Cause: cause, Fix: "remove it, or say it in that tool's tags; until then those routes refuse their traffic"})
}

// read parses a subject's tags. It leaves out the default routes, which no tag asks for, if they would lead past access
// rules.
func (r *dialectReading) read(subject dialect.Subject) *dialect.Reading {
	reading := r.parser.Read(subject)
	if r.guarded {
		subject.Tags = nil
		if unasked := r.parser.Read(subject); reflect.DeepEqual(reading.Routes, unasked.Routes) && reflect.DeepEqual(reading.TCPRoutes, unasked.TCPRoutes) {
			reading.Routes, reading.TCPRoutes = nil, nil
		}
	}
	return &reading
}

// agree votes on the dialect's middlewares, routes and backends, and adds the winners to the service.
func (r *dialectReading) agree() {
	if m, disabled := r.firstIfAllDisabled(); disabled {
		unserved := r.read(r.subjectOf(m))
		r.addDisabled(unserved.Routes, unserved.TCPRoutes, r.fleet)
	}
	stable, canaries := voters(r.membersOrDefault(), false), voters(r.membersOrDefault(), true)
	readings, votes := tally(slices.Concat(oldestFirst(stable), oldestFirst(canaries)), r.of)

	routes := routeVote{r.assembly, ballots[routing.Route]{}, ballots[routing.TCPRoute]{}, r.agreeOnMiddlewares(readings, votes)}
	backends := ballots[routing.Backend]{}
	for _, reading := range readings {
		routes.add(reading.Routes, reading.TCPRoutes, votes[reading], func(p *routing.Placement) { p.Gateways = []string{r.fleet} })
		for _, membership := range reading.Memberships {
			b := membership.Backend
			b.Steps = r.validSteps(b.Name.String(), b.Steps)
			valid := r.validate(b.Name.String(), b.Upstream.Validate())
			if valid {
				backends.add(b.Name, candidate[routing.Backend]{value: b, meaning: b, guards: mayGuard(b.Steps), votes: votes[reading]})
			}
		}
	}
	routes.count()
	if len(backends) == 0 {
		return
	}
	members := r.membersByBackend()
	for _, name := range slices.SortedFunc(maps.Keys(backends), compareNames) {
		r.addBackend(backends[name].winner(r.assembly, "the backend "+name.Name), members[name])
	}
}

// agreeOnMiddlewares adds the winning middlewares to the service, and returns their steps by name.
func (r *dialectReading) agreeOnMiddlewares(readings []*dialect.Reading, votes map[*dialect.Reading]int) map[routing.Name][]routing.Step {
	definitions := ballots[[]routing.Step]{}
	for _, reading := range readings {
		for _, middleware := range reading.Middlewares {
			steps := r.validSteps("middleware "+middleware.Name.Name, middleware.Steps)
			definitions.add(middleware.Name, candidate[[]routing.Step]{value: steps, meaning: steps, guards: mayGuard(steps), votes: votes[reading]})
		}
	}
	var middlewares []merged.Middleware
	winners := map[routing.Name][]routing.Step{}
	for _, name := range slices.SortedFunc(maps.Keys(definitions), compareNames) {
		winners[name] = definitions[name].winner(r.assembly, "the middleware "+name.Name)
		middlewares = append(middlewares, merged.Middleware{Fleet: r.fleet, Middleware: routing.Middleware{Name: name, Steps: winners[name]}})
	}
	r.result.Middlewares = appendAllNew(r.result.Middlewares, middlewares, func(m merged.Middleware) routing.Name { return m.Name })
	return winners
}
