package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

func (ex *explainer) explainCall(q Question, from, to string) error {
	m, err := q.call()
	if err != nil {
		return err
	}
	m.Path = normalPath(m.Path)
	service, err := ex.Find(to)
	if err != nil {
		return err
	}
	call := &Call{To: ex.Survey.Pools(service)[0]}
	ex.answer.Call = call
	ex.involveService(service)
	destinations, lack, err := ex.destinationsFrom(from, service, m)
	if err != nil {
		return err
	}
	call.Ruling = ex.ruling(destinations, m)
	pools := ex.onward(destinations, m)
	ex.subjects[problem.Intentions()], ex.subjects[problem.Intention(from, to)] = true, true
	ex.answer.Flows = lack == "" && (call.Allowed || call.Partly) && slices.ContainsFunc(pools, Pool.flows)
	switch {
	case call.Partly:
		ex.answer.Summary = fmt.Sprintf("%s may call %s only in part: %s.", call.From, call.To.Name, call.Rule)
	case !call.Allowed:
		ex.answer.Summary = fmt.Sprintf("%s may not call %s: %s.", call.From, call.To.Name, call.Rule)
	case lack != "":
		ex.answer.Summary, lack = fmt.Sprintf("%s may call %s, but %s.", call.From, call.To.Name, lack), ""
	case !ex.answer.Flows:
		ex.answer.Summary = fmt.Sprintf("%s may call %s, but %s.", call.From, call.To.Name, describeServing(pools...))
	default:
		ex.answer.Summary = fmt.Sprintf("%s may call %s: %s.", call.From, call.To.Name, call.Rule)
	}
	if lack != "" {
		ex.note("Besides, %s.", lack)
	}
	return nil
}

// destinationsFrom returns where a caller's calls to a service go. A name is taken for a fleet before a service, as by
// muster.allow. A caller with no way to the service is judged as if it had one, and lack says what is missing.
func (ex *explainer) destinationsFrom(from string, to *merged.Service, m *message) (destinations []Destination, lack string, err error) {
	call := ex.answer.Call
	if i := slices.IndexFunc(ex.fleets, func(f Fleet) bool { return from == f.Name || from == f.MeshName }); i >= 0 {
		f := &ex.fleets[i]
		call.From, call.Gateway = "gateway "+f.Name, f.Name
		call.Via, destinations = routesTo(f, leadsTo(to))
		if len(destinations) == 0 {
			return []Destination{ex.Survey.FromFleet(f.Name, to)}, "none of its routes leads there", nil
		}
		return destinations, "", nil
	}
	caller, err := ex.Find(from)
	if err != nil {
		return nil, "", err
	}
	call.From = caller.Name.String()
	ex.involveService(caller)
	call.Via, destinations = ex.upstreamsTo(caller, leadsTo(to), m)
	if len(destinations) == 0 {
		lack = fmt.Sprintf("%s has no upstream that leads there: tag it muster.upstream.%s=PORT, or add one to its Connect proxy",
			caller.Name, to.Name)
		return []Destination{ex.Survey.FromService(caller, to)}, lack, nil
	}
	return destinations, "", nil
}

// upstreamsTo finds the upstreams that name a service or lead to it. Given a request, one that
// names it is followed to wherever that request goes.
func (ex *explainer) upstreamsTo(caller *merged.Service, leads func(Target) bool, m *message) (via []string, destinations []Destination) {
	via = []string{}
	for _, upstream := range ex.Survey.Upstreams(caller) {
		found := among(upstream.Cases, leads)
		if named := leads(Target{Services: []string{upstream.Service.String()}}); named && (m != nil || len(found) == 0) {
			found = upstream.Cases[len(upstream.Cases)-1].To
			if m != nil {
				found = cmp.Or(ex.caseFor(upstream.Cases, m), &Case{}).To
			}
		}
		if len(found) > 0 {
			via, destinations = appendNew(via, upstream.Bind.String()), append(destinations, found...)
		}
	}
	return via, destinations
}

// routesTo finds a fleet's routes that lead to a service, and their destinations.
func routesTo(f *Fleet, leads func(Target) bool) (via []string, destinations []Destination) {
	via = []string{}
	for _, route := range f.PlannedRoutes {
		if found := among(route.Cases, leads); len(found) > 0 {
			via, destinations = appendNew(via, "route "+route.Name), append(destinations, found...)
		}
	}
	return via, destinations
}

// among lists the destinations of some cases that lead to a service, each once.
func among(cases []Case, leads func(Target) bool) (found []Destination) {
	for _, c := range cases {
		for _, to := range c.To {
			if leads(to.Target) && !slices.ContainsFunc(found, func(other Destination) bool { return other.Cluster == to.Cluster }) {
				found = append(found, to)
			}
		}
	}
	return found
}

// ruling returns the strictest ruling of some destinations on a request.
func (ex *explainer) ruling(destinations []Destination, m *message) Ruling {
	admissions := make([]Admission, len(destinations))
	for i, to := range destinations {
		admissions[i] = to.Admit(ex.matcher(m))
	}
	return Strictest(admissions).Ruling
}

// Strictest returns the first refusal, or else the first admission. There must be one.
func Strictest(admissions []Admission) Admission {
	refusal := slices.IndexFunc(admissions, func(a Admission) bool { return !a.Allowed })
	if refusal < 0 {
		return admissions[0]
	}
	strictest := admissions[refusal]
	strictest.Partly = slices.ContainsFunc(admissions, func(a Admission) bool { return a.Allowed || a.Partly })
	return strictest
}

// onward returns the pools that a call reaches, and lists them where they are not just the service's own.
func (ex *explainer) onward(destinations []Destination, m *message) (pools []Pool) {
	call := ex.answer.Call
	for _, to := range destinations {
		if !slices.ContainsFunc(pools, func(p Pool) bool { return p.Cluster == to.Cluster }) {
			pool, _ := ex.poolOf(to, m)
			pools = append(pools, pool)
		}
	}
	same := func(a, b Instance) bool { return a.ID == b.ID && a.Service == b.Service && a.Serving == b.Serving }
	if len(pools) > 1 || !slices.EqualFunc(pools[0].Instances, call.To.Instances, same) {
		call.Onward = pools
	} else {
		call.To.Cluster = pools[0].Cluster
	}
	return pools
}

// RulingOnService says whether one service may call another, with the default request. It lists no routes, and so suits
// a caller that asks about many.
func RulingOnService(survey Survey, caller, to *merged.Service) Ruling {
	ex := &explainer{Facts: Facts{Survey: survey}, patterns: patterns{}}
	_, destinations := ex.upstreamsTo(caller, leadsTo(to), nil)
	if len(destinations) == 0 {
		destinations = append(destinations, survey.FromService(caller, to))
	}
	return ex.defaultRuling(destinations...)
}

// RulingOnFleet says the same of a gateway fleet.
func RulingOnFleet(survey Survey, fleet string, to *merged.Service) Ruling {
	return (&explainer{patterns: patterns{}}).defaultRuling(survey.FromFleet(fleet, to))
}

func (ex *explainer) defaultRuling(destinations ...Destination) Ruling {
	m, _ := Question{}.call() // Only what a question gives can be malformed.
	return ex.ruling(destinations, m)
}
