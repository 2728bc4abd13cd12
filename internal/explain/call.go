package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

func (in *inquiry) explainCall(q Question, from, to string) error {
	m, err := q.call()
	if err != nil {
		return err
	}
	m.Path = normalPath(m.Path)
	service, err := in.Find(to)
	if err != nil {
		return err
	}
	call := &Call{To: in.Survey.Pools(service)[0]}
	in.answer.Call = call
	in.concernService(service)
	destinations, lack, err := in.waysFrom(from, service, m)
	if err != nil {
		return err
	}
	call.Ruling = in.rule(destinations, m)
	pools := in.onward(destinations, m)
	in.subjects[problem.Intentions()], in.subjects[problem.Intention(from, to)] = true, true
	in.answer.Flows = lack == "" && (call.Allowed || call.Partly) && slices.ContainsFunc(pools, Pool.flows)
	switch {
	case call.Partly:
		in.answer.Summary = fmt.Sprintf("%s may call %s only in part: %s.", call.From, call.To.Name, call.Rule)
	case !call.Allowed:
		in.answer.Summary = fmt.Sprintf("%s may not call %s: %s.", call.From, call.To.Name, call.Rule)
	case lack != "":
		in.answer.Summary, lack = fmt.Sprintf("%s may call %s, but %s.", call.From, call.To.Name, lack), ""
	case !in.answer.Flows:
		in.answer.Summary = fmt.Sprintf("%s may call %s, but %s.", call.From, call.To.Name, tally(pools...))
	default:
		in.answer.Summary = fmt.Sprintf("%s may call %s: %s.", call.From, call.To.Name, call.Rule)
	}
	if lack != "" {
		in.note("Besides, %s.", lack)
	}
	return nil
}

// waysFrom takes a fleet before a service, as muster.allow does. A caller with no way to the service
// is judged as if it had one, and lack says what is missing.
func (in *inquiry) waysFrom(from string, to *merged.Service, m *message) (destinations []Destination, lack string, err error) {
	call := in.answer.Call
	if i := slices.IndexFunc(in.fleets, func(f Fleet) bool { return from == f.Name || from == f.MeshName }); i >= 0 {
		f := &in.fleets[i]
		call.From, call.Gateway = "gateway "+f.Name, f.Name
		if call.Via, destinations = waysOfFleet(f, leadsTo(to)); len(destinations) == 0 {
			return []Destination{in.Survey.FromFleet(f.Name, to)}, "none of its routes leads there", nil
		}
		return destinations, "", nil
	}
	caller, err := in.Find(from)
	if err != nil {
		return nil, "", err
	}
	call.From = caller.Name.String()
	in.concernService(caller)
	if call.Via, destinations = in.waysOfService(caller, leadsTo(to), m); len(destinations) == 0 {
		lack = fmt.Sprintf("%s has no upstream that leads there: tag it muster.upstream.%s=PORT, or add one to its Connect proxy", caller.Name, to.Name)
		return []Destination{in.Survey.FromService(caller, to)}, lack, nil
	}
	return destinations, "", nil
}

// waysOfService finds the upstreams that name a service or lead to it. Given a request, one that
// names it is followed to wherever that request goes.
func (in *inquiry) waysOfService(caller *merged.Service, leads func(Target) bool, m *message) (via []string, destinations []Destination) {
	via = []string{}
	for _, upstream := range in.Survey.Upstreams(caller) {
		found := among(upstream.Cases, leads)
		if named := leads(Target{Services: []string{upstream.Service.String()}}); named && (m != nil || len(found) == 0) {
			found = upstream.Cases[len(upstream.Cases)-1].To
			if m != nil {
				found = cmp.Or(in.caseFor(upstream.Cases, m), &Case{}).To
			}
		}
		if len(found) > 0 {
			via, destinations = appendNew(via, upstream.Bind.String()), append(destinations, found...)
		}
	}
	return via, destinations
}

func waysOfFleet(f *Fleet, leads func(Target) bool) (via []string, destinations []Destination) {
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

func (in *inquiry) rule(destinations []Destination, m *message) Ruling {
	admissions := make([]Admission, len(destinations))
	for i, to := range destinations {
		admissions[i] = to.Admit(in.test(m))
	}
	return Strictest(admissions).Ruling
}

// Strictest is the first refusal, or else the first admission. There must be one.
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
func (in *inquiry) onward(destinations []Destination, m *message) (pools []Pool) {
	call := in.answer.Call
	for _, to := range destinations {
		if !slices.ContainsFunc(pools, func(p Pool) bool { return p.Cluster == to.Cluster }) {
			pool, _ := in.poolOf(to, m)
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
