package explain

import (
	"errors"
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/text/suggest"
)

// Facts are what answers are made from.
type Facts struct {
	Survey   Survey
	Services []*merged.Service
	// Find resolves the name of a service as someone typed it.
	Find         func(name string) (*merged.Service, error)
	Problems     []catalog.Problem
	Certificates []Certificate
	// Reports is nil where there is no server, and so no proxy.
	Reports *Reports
}

// explainer is the state of the work on one question.
type explainer struct {
	Facts
	// fleets are those that the question is about.
	fleets   []Fleet
	unplaced []*PlannedRoute
	patterns
	answer Answer
	// pools has the instances that have been looked up, by caller and cluster.
	pools map[[2]string]Pool
	// subjects are those whose problems bear on the answer. One with no part or origin stands for all its parts.
	subjects map[catalog.Subject]bool
	// dependsOnClient says that another client might get another answer.
	dependsOnClient bool
}

func (f Facts) newExplainer() *explainer {
	ex := &explainer{Facts: f, fleets: f.Survey.Fleets(), patterns: patterns{}, subjects: map[catalog.Subject]bool{}, pools: map[[2]string]Pool{}}
	for _, service := range f.Services {
		for _, route := range f.Survey.Unplaced(service) {
			ex.unplaced = append(ex.unplaced, &route)
		}
		ex.unplaced = append(ex.unplaced, droppedRoutes(service)...)
	}
	return ex
}

func (ex *explainer) routes() []*PlannedRoute {
	routes := lists.FlatMap(ex.fleets, func(f Fleet) []*PlannedRoute { return f.PlannedRoutes })
	return append(routes, ex.unplaced...)
}

// Answer answers a question. It fails for one that is malformed, or names what there is not.
func (f Facts) Answer(q Question) (*Answer, error) {
	q = q.unpasted()
	m, err := q.parse()
	if err != nil {
		return nil, err
	}
	ex := f.newExplainer()
	all := ex.fleets
	if err := ex.chooseFleet(q.Gateway); err != nil {
		return nil, err
	}
	if err := ex.ask(q, m); err != nil {
		return nil, err
	}
	ex.noteScope(q, all)
	ex.noteCoverage()
	ex.answer.Problems = []catalog.Problem{}
	for _, problem := range f.Problems {
		if ex.isRelevant(problem) {
			ex.answer.Problems = append(ex.answer.Problems, problem)
		}
	}
	ex.addNothingServing()
	return &ex.answer, nil
}

// chooseFleet leaves out all fleets but the one that a question names, if it names one.
func (ex *explainer) chooseFleet(gateway string) error {
	if gateway == "" {
		return nil
	}
	var names []string
	for _, f := range ex.fleets {
		if f.Name == gateway {
			ex.fleets = []Fleet{f}
			return nil
		}
		names = append(names, f.Name)
	}
	if meant := suggest.Closest(gateway, names); meant != "" {
		return fmt.Errorf("gateway fleet %q is not configured: did you mean %q?", gateway, meant)
	}
	return fmt.Errorf("gateway fleet %q is not configured; there are %q", gateway, names)
}

// ask decides whether a question is about a call, a URL or a service, and answers it.
func (ex *explainer) ask(q Question, m *message) error {
	if len(q.About) == 2 {
		return ex.explainCall(m, q.About[0], q.About[1])
	}
	if q.IsURL() {
		return ex.explainURL(q, m)
	}
	text := strings.TrimSpace(q.About[0])
	service, err := ex.Find(text)
	switch words := strings.Fields(text); {
	case err == nil:
		ex.explainService(m, service)
	case ex.egressNamed(text) != nil:
		ex.explainEgress(m, ex.egressNamed(text))
		return nil
	case len(words) == 2:
		return ex.explainCall(m, words[0], words[1])
	case len(words) == 1 && looksLikeURL(text):
		// The text is not quoted, as it may have a password.
		ex.note("No service has that name, so it is read as a URL.")
		request, err := q.request("http://" + text)
		if err != nil {
			return MalformedError{err}
		}
		return ex.explainURL(q, request)
	}
	return err
}

var errNoFleet = errors.New("no gateway fleet is configured, so no URL has a route: " +
	"start the server with --gateway NAME=ADDR, or list one under gateways")

func (ex *explainer) note(format string, args ...any) {
	ex.answer.Notes = append(ex.answer.Notes, fmt.Sprintf(format, args...))
}

// involveRoute makes the problems of whoever asked for a route relevant, as the next two do for a pool and a service.
func (ex *explainer) involveRoute(route Route) {
	if route.Origin.Service == "" {
		ex.subjects[problem.Gateway(route.Gateway)], ex.subjects[problem.IngressGateway(route.Gateway)] = true, true
		ex.subjects[catalog.Subject{Kind: catalog.SubjectKind(catalog.APIGateway), Name: route.Gateway}] = true
	} else {
		ex.subjects[catalog.Subject{Kind: catalog.SubjectService, Name: route.Origin.Service}] = true
	}
	ex.subjects[problem.Source(route.Origin.Source)] = true
}

func (ex *explainer) involvePool(pool Pool) {
	for _, name := range pool.Services {
		ex.subjects[catalog.Subject{Kind: catalog.SubjectService, Name: name}] = true
	}
	for _, instance := range pool.Instances {
		ex.subjects[problem.Source(instance.Source)] = true
	}
}

func (ex *explainer) involveService(service *merged.Service) {
	ex.subjects[problem.Service(service.Name)] = true
	for _, source := range service.Sources() {
		ex.subjects[problem.Source(source)] = true
	}
}

func (ex *explainer) isRelevant(p catalog.Problem) bool {
	return ex.subjects[catalog.Subject{Kind: p.About.Kind, Name: p.About.Name}] || ex.subjects[p.About]
}

// poolOf looks up a destination's instances, and asks whether they let a request in.
func (ex *explainer) poolOf(to Destination, m *message, from origin) (Pool, Admission) {
	pool, admission := Pool{Target: to.Target, Instances: to.Instances()}, to.Admit(ex.matcher(m))
	if to.Crossings != nil {
		pool.Crossings = to.Crossings()
		ex.Reports.addGatewayVerdicts(pool.Crossings)
	}
	if admission.Guarded {
		pool.Access = &admission.Ruling
	}
	ex.involvePool(pool)
	ex.addReports(&pool, from)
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

// refuses reports whether every instance turns the caller away.
func (p Pool) refuses() bool { return p.Access != nil && !p.Access.Allowed && !p.Access.Partly }

func (p Pool) flows() bool { return p.serving() > 0 && !p.refuses() }

// describeServing returns a clause on how many instances of some pools get traffic.
func describeServing(pools ...Pool) string {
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
		names = lists.AppendNew(names, pool.Title())
	}
	return strings.Join(names, " or ")
}
