package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// explainService answers which of a service's instances get traffic, and what leads to it.
func (ex *explainer) explainService(m *message, service *merged.Service) {
	pools := ex.Survey.Pools(service)
	for i := range pools {
		ex.addReports(&pools[i], origin{})
	}
	s := &Service{Pool: pools[0], Source: service.Source, Meshed: service.Meshed, Backends: pools[1:], Routes: []Route{}, Callers: []Caller{}}
	ex.involveService(service)
	leads := leadsTo(service)
	for _, route := range ex.routes() {
		if route.Origin.Service == s.Name || slices.ContainsFunc(route.To, leads) {
			s.Routes = append(s.Routes, route.Route)
		}
	}
	for _, f := range ex.fleets {
		// Outside the mesh, the routes say it all.
		if via, destinations := routesTo(&f, leads); len(via) > 0 && service.Meshed {
			s.Callers = append(s.Callers, Caller{From: "gateway " + f.Name, Gateway: f.Name, Ruling: ex.ruling(destinations, m), Via: via})
		}
	}
	for _, caller := range ex.Services {
		if via, destinations := ex.upstreamsTo(caller, leads, nil); len(via) > 0 {
			s.Callers = append(s.Callers, Caller{From: caller.Name.String(), Ruling: ex.ruling(destinations, m), Via: via})
		}
	}
	s.GatewayKind = service.Gateway
	if service.Gateway.ListensOnOwnPort() {
		ex.answer.Service = s
		ex.explainGateway(service, s.Pool)
		return
	}
	if service.Gateway != "" {
		ex.explainIngress(service, s)
		return
	}
	// A backend may dial another port, so the service is judged by the pool that does worst of those that get traffic.
	counted := s.Pool
	if flowing := lists.Filter(pools, func(p Pool) bool { return p.flows() && (!p.External || len(s.Instances) == 0) }); len(flowing) > 0 {
		counted, ex.answer.Flows = slices.MaxFunc(flowing, func(a, b Pool) int {
			return cmp.Or(cmp.Compare(a.reported.share, b.reported.share), min(len(a.reported.cause), 1)-min(len(b.reported.cause), 1))
		}), true
	}
	reach, reachable := s.reach()
	ex.answer.Service, ex.answer.Flows = s, ex.answer.Flows && reachable
	ex.answer.Summary = fmt.Sprintf("Service %s: %s. %s.", s.Name, describeServing(counted), reach)
	s.Failures = ex.failuresAt(pools, origin{})
	ex.weigh([]Pool{counted}, s.Failures)
}

// weigh gives the answer about a service or a call its state. If the plans let traffic through, it adds what fails in some pools.
func (ex *explainer) weigh(pools []Pool, failures []FailedRequest) {
	ex.answer.State = StateFailing
	if o := outlookOf(pools); ex.answer.Flows {
		ex.answer.State = o.state()
		ex.answer.Summary += o.sentence() + refusalsSentence(failures)
	}
}

// reach returns a sentence on what leads to a service.
func (s *Service) reach() (sentence string, reachable bool) {
	var routes, callers []string
	for _, route := range s.Routes {
		shutOut := slices.ContainsFunc(s.Callers, func(c Caller) bool {
			return c.Gateway != "" && c.Gateway == route.Gateway && !c.Allowed && !c.Partly
		})
		if route.Served && !shutOut && slices.ContainsFunc(route.To, func(t Target) bool { return slices.Contains(t.Services, s.Name) }) {
			routes = lists.AppendNew(routes, route.Name)
		}
	}
	for _, caller := range s.Callers {
		if (caller.Allowed || caller.Partly) && caller.Gateway == "" {
			callers = append(callers, caller.From)
		}
	}
	ways := slices.Concat(count(len(routes), "route"), count(len(callers), "service"))
	switch {
	case len(ways) > 0:
		return "It is reached by " + strings.Join(ways, " and "), true
	case len(s.Routes)+len(s.Callers) > 0:
		return "None of its routes or callers gets through", false
	}
	return "No route leads to it, and no service has it as an upstream", false
}

// count writes a number with its noun, as a list that is empty for none.
func count(n int, noun string) []string {
	switch n {
	case 0:
		return nil
	case 1:
		return []string{"1 " + noun}
	}
	return []string{fmt.Sprintf("%d %ss", n, noun)}
}

// leadsTo returns a test of whether a target has a service. It also knows a pooled service by the names of its members.
func leadsTo(service *merged.Service) func(Target) bool {
	names := []string{service.Name.String()}
	for _, sidecar := range service.Sidecars {
		names = lists.AppendNew(names, sidecar.Service.String())
	}
	return func(t Target) bool {
		return slices.ContainsFunc(t.Services, func(name string) bool { return slices.Contains(names, name) })
	}
}

// explainCall answers whether a service or a fleet may call a service, and where the call goes.
func (ex *explainer) explainCall(m *message, from, to string) error {
	m.Path = normalPath(m.Path)
	if caller, egress := ex.calledEgress(from, to); egress != nil {
		ex.explainEgressCall(m, caller, egress)
		return nil
	}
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
	ex.answer.Summary += describeCrossings(pools)
	call.Failures = ex.failuresAt(pools, call.origin())
	ex.weigh(pools, call.Failures)
	ex.noteLackingRights(pools)
	ex.noteAbsentCaller()
	if lack != "" {
		ex.note("Besides, %s.", lack)
	}
	return nil
}

func (c Caller) origin() origin {
	return origin{caller: cmp.Or(c.Gateway, c.From), isFleet: c.Gateway != ""}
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
		return []Destination{ex.Survey.FromService(caller, to)}, lackOfWay(caller, to), nil
	}
	return destinations, "", nil
}

// upstreamsTo finds the upstreams that name a service or lead to it. Given a request, one that
// names it is followed to wherever that request goes.
func (ex *explainer) upstreamsTo(caller *merged.Service, leads func(Target) bool, m *message) (via []string, destinations []Destination) {
	via = []string{}
	for _, upstream := range slices.Concat(ex.Survey.Upstreams(caller), ex.Survey.VirtualUpstreams(caller, leads)) {
		if upstream.ToEgress {
			continue
		}
		found := among(upstream.Cases, leads)
		if named := leads(Target{Services: []string{upstream.Service.String()}}); named && (m != nil || len(found) == 0) {
			found = upstream.Cases[len(upstream.Cases)-1].To
			if m != nil {
				found = cmp.Or(ex.caseFor(upstream.Cases, m), &Case{}).To
			}
		}
		if len(found) > 0 {
			via, destinations = lists.AppendNew(via, cmp.Or(upstream.Via, upstream.Address())), append(destinations, found...)
		}
	}
	return via, destinations
}

// routesTo finds a fleet's routes that lead to a service, and their destinations.
func routesTo(f *Fleet, leads func(Target) bool) (via []string, destinations []Destination) {
	via = []string{}
	for _, route := range f.PlannedRoutes {
		if found := among(route.Cases, leads); len(found) > 0 {
			via, destinations = lists.AppendNew(via, "route "+route.Name), append(destinations, found...)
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
	admissions := lists.Map(destinations, func(to Destination) Admission { return to.Admit(ex.matcher(m)) })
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
			pool, _ := ex.poolOf(to, m, call.origin())
			pools = append(pools, pool)
		}
	}
	same := func(a, b Instance) bool { return a.ID == b.ID && a.Service == b.Service && a.Serving == b.Serving }
	if len(pools) > 1 || len(pools[0].Crossings) > 0 || !slices.EqualFunc(pools[0].Instances, call.To.Instances, same) {
		call.Onward = pools
	} else {
		call.To.Cluster, call.To.Instances = pools[0].Cluster, pools[0].Instances
	}
	return pools
}

// defaultCall is the request of a call about which nothing is given. Only what a question gives can be malformed.
var defaultCall, _ = Question{}.message(callAuthority, "")

// RulingOnService says whether one service may call another, with the default request. It lists no routes, and so suits
// a caller that asks about many.
func RulingOnService(survey Survey, caller, to *merged.Service) Ruling {
	ex := &explainer{Facts: Facts{Survey: survey}, patterns: patterns{}}
	_, destinations := ex.upstreamsTo(caller, leadsTo(to), nil)
	if len(destinations) == 0 {
		destinations = append(destinations, survey.FromService(caller, to))
	}
	return ex.ruling(destinations, defaultCall)
}

// RulingOnFleet says the same of a gateway fleet.
func RulingOnFleet(survey Survey, fleet string, to *merged.Service) Ruling {
	return survey.FromFleet(fleet, to).Admit(patterns{}.matcher(defaultCall)).Ruling
}
