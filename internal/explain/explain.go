package explain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/text/suggest"
)

// Facts are what answers are made from.
type Facts struct {
	Survey   Survey
	Services []*merged.Service
	// Find resolves the name of a service as someone typed it.
	Find     func(name string) (*merged.Service, error)
	Problems []catalog.Problem
}

// inquiry is the work on one question.
type inquiry struct {
	Facts
	// fleets are those that the question is about.
	fleets   []Fleet
	unplaced []*PlannedRoute
	patterns patterns
	answer   Answer
	// host is that of the request, if the question is about one.
	host string
	// subjects are those whose problems bear on the answer. One with no part or origin stands for all its parts.
	subjects map[catalog.Subject]bool
	// dependsOnClient says that another client might get another answer.
	dependsOnClient bool
}

func (f Facts) inquire() *inquiry {
	in := &inquiry{Facts: f, fleets: f.Survey.Fleets(), patterns: patterns{}, subjects: map[catalog.Subject]bool{}}
	for _, service := range f.Services {
		for _, route := range f.Survey.Unplaced(service) {
			in.unplaced = append(in.unplaced, &route)
		}
	}
	return in
}

// Routes lists every route: by fleet and listener in the order in which they are tried, and then
// those that are not served.
func (f Facts) Routes() []Route {
	routes := []Route{}
	for _, route := range f.inquire().routes() {
		routes = append(routes, route.Route)
	}
	return routes
}

func (in *inquiry) routes() (routes []*PlannedRoute) {
	for _, f := range in.fleets {
		routes = append(routes, f.PlannedRoutes...)
	}
	return append(routes, in.unplaced...)
}

// Answer answers a question. It fails for one that is malformed, or names what there is not.
func (f Facts) Answer(q Question) (*Answer, error) {
	if err := q.Check(); err != nil {
		return nil, err
	}
	in := f.inquire()
	if err := in.choose(q.Gateway); err != nil {
		return nil, err
	}
	if err := in.ask(q); err != nil {
		return nil, err
	}
	in.answer.Problems = []catalog.Problem{}
	for _, problem := range f.Problems {
		if in.bearsOn(problem) {
			in.answer.Problems = append(in.answer.Problems, problem)
		}
	}
	return &in.answer, nil
}

func (in *inquiry) choose(gateway string) error {
	if gateway == "" {
		return nil
	}
	var names []string
	for _, f := range in.fleets {
		if names = append(names, f.Name); f.Name == gateway {
			in.fleets = []Fleet{f}
			return nil
		}
	}
	if meant := suggest.Closest(gateway, names); meant != "" {
		return fmt.Errorf("gateway fleet %q is not configured: did you mean %q?", gateway, meant)
	}
	return fmt.Errorf("gateway fleet %q is not configured; there are %q", gateway, names)
}

func (in *inquiry) ask(q Question) error {
	if len(q.About) == 2 {
		return in.explainCall(q, q.About[0], q.About[1])
	}
	text := strings.TrimSpace(q.About[0])
	if q.IsURL() {
		return in.explainURL(q, text)
	}
	service, err := in.Find(text)
	host, _, _ := strings.Cut(text, "/")
	switch words := strings.Fields(text); {
	case err == nil:
		return in.explainService(q, service)
	case len(words) == 2:
		return in.explainCall(q, words[0], words[1])
	case len(words) == 1 && strings.ContainsAny(host, ".:"):
		// The text is not quoted, as it may have a password.
		in.note("No service has that name, so it is read as a URL.")
		return in.explainURL(q, "http://"+text)
	}
	return err
}

var errNoFleet = errors.New("no gateway fleet is configured, so no URL has a route: start the server with --gateway NAME=ADDR, or list one under gateways")

func (in *inquiry) note(format string, args ...any) {
	in.answer.Notes = append(in.answer.Notes, fmt.Sprintf(format, args...))
}

func (in *inquiry) concernRoute(route Route) {
	if route.Origin.Service == "" {
		in.subjects[problem.Gateway(route.Gateway)], in.subjects[problem.IngressGateway(route.Gateway)] = true, true
	} else {
		in.subjects[catalog.Subject{Kind: catalog.SubjectService, Name: route.Origin.Service}] = true
	}
	in.subjects[problem.Source(route.Origin.Source)] = true
}

func (in *inquiry) concernPool(pool Pool) {
	for _, name := range pool.Services {
		in.subjects[catalog.Subject{Kind: catalog.SubjectService, Name: name}] = true
	}
	for _, instance := range pool.Instances {
		in.subjects[problem.Source(instance.Source)] = true
	}
}

func (in *inquiry) concernService(service *merged.Service) {
	in.subjects[problem.Service(service.Name)] = true
	for _, source := range service.Sources() {
		in.subjects[problem.Source(source)] = true
	}
}

func (in *inquiry) bearsOn(p catalog.Problem) bool {
	return in.subjects[catalog.Subject{Kind: p.About.Kind, Name: p.About.Name}] || in.subjects[p.About] || mentions(p, in.host)
}

// poolOf looks up a destination's instances, and asks whether they let a request in.
func (in *inquiry) poolOf(to Destination, m *message) (Pool, Admission) {
	pool, admission := Pool{Target: to.Target, Instances: to.Instances()}, to.Admit(in.test(m))
	if admission.Guarded {
		pool.Access = &admission.Ruling
	}
	in.concernPool(pool)
	return pool, admission
}

func (p Pool) serving() (count int) {
	for _, instance := range p.Instances {
		if instance.Serving {
			count++
		}
	}
	return count
}

func (p Pool) refuses() bool { return p.Access != nil && !p.Access.Allowed && !p.Access.Partly }

func (p Pool) flows() bool { return p.serving() > 0 && !p.refuses() }

// tally is a clause on how many instances of some pools get traffic.
func tally(pools ...Pool) string {
	var serving, all int
	for _, pool := range pools {
		serving, all = serving+pool.serving(), all+len(pool.Instances)
	}
	switch {
	case all == 0:
		return "there are no instances"
	case all == 1 && serving == 1:
		return "the one instance gets traffic"
	case all == 1:
		return "the one instance gets no traffic"
	case serving == 0:
		return fmt.Sprintf("none of %d instances gets traffic", all)
	case serving == 1:
		return fmt.Sprintf("1 of %d instances gets traffic", all)
	}
	return fmt.Sprintf("%d of %d instances get traffic", serving, all)
}

func namesOf(pools []Pool) string {
	var names []string
	for _, pool := range pools {
		names = appendNew(names, cmp.Or(pool.Name, pool.Cluster))
	}
	return strings.Join(names, " or ")
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
