package cache

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// ingressTables are the tables of the ingress and API gateways that are registered in Consul. All instances of a
// gateway share its plan and its route tables, and each has listeners on its own addresses.
type ingressTables struct {
	entries    *memo.Input[mesh.GatewayName, *mesh.Gateway]
	registered *memo.Set[struct{}, mesh.GatewayName]
	plans      *memo.Func[mesh.GatewayName, gateway.RegisteredPlan]
	tables     *memo.Func[ingressTable, encoding]
}

// ingressTable names one route table of a gateway.
type ingressTable struct {
	gateway mesh.GatewayName
	name    string
}

func (t *tables) declareIngressPlans() {
	t.ingress.entries = memo.NewInput[mesh.GatewayName, *mesh.Gateway](&t.graph)
	t.ingress.registered = memo.NewSet[struct{}, mesh.GatewayName](&t.graph)
	t.ingress.plans = memo.NewFunc(&t.graph, func(name mesh.GatewayName) gateway.RegisteredPlan {
		return gateway.PlanRegistered(name, cmp.Or(t.ingress.entries.Get(name), &mesh.Gateway{}), t.catalog.ThroughGateways())
	}, deepEqual)
}

func (t *tables) declareIngressResources() {
	specs := memo.NewFunc(&t.graph, func(key ingressTable) routetable.Table {
		plan := t.ingress.plans.Get(key.gateway)
		return plan.Table(key.name)
	}, routetable.Table.Equal)
	t.ingress.tables = memo.NewFunc(&t.graph, func(key ingressTable) encoding { return t.count(specs.Get(key).Encode()) }, sameEncoding)
}

// ingressGatewaysOf lists the ingress and API gateways that are registered under the name of a service, which may be nil.
func ingressGatewaysOf(service *merged.Service) (names []mesh.GatewayName) {
	if service == nil {
		return nil
	}
	for i := range service.Sidecars {
		s := &service.Sidecars[i]
		if kind := s.GatewayKind(); kind == catalog.IngressGateway || kind == catalog.APIGateway {
			names = lists.AppendNew(names, mesh.GatewayName{Kind: kind, Name: s.Service.Name})
		}
	}
	return names
}

// putIngressGateways notes which gateways are registered under a name. It must run before the service's new value is entered.
func (t *tables) putIngressGateways(name catalog.ServiceName, service *merged.Service) {
	after := ingressGatewaysOf(service)
	for _, name := range slices.Concat(ingressGatewaysOf(t.services.Get(name)), after) {
		t.ingress.registered.Put(struct{}{}, name, slices.Contains(after, name))
	}
}

// ingressProblems lists the problems of the gateways that are registered under a service's name, connected or not.
func (t *tables) ingressProblems(service *merged.Service) (problems []catalog.Problem) {
	for _, name := range ingressGatewaysOf(service) {
		if t.ingress.entries.Get(name) == nil {
			missing := problem.Warning(name.Subject(), service.Source, fmt.Sprintf("there is no %s entry of its name", name.Kind),
				"write one, or let Muster's token read it; until then the gateway opens no port")
			missing.Kind = catalog.ProblemNoEntry
			problems = append(problems, missing)
		}
		problems = append(problems, t.ingress.plans.Get(name).Problems...)
	}
	return problems
}

// plannedIngressGateways returns the plans of the gateways that are registered, sorted.
func (t *tables) plannedIngressGateways() []gateway.PlannedFleet {
	names := t.ingress.registered.Members(struct{}{})
	slices.SortFunc(names, func(a, b mesh.GatewayName) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return lists.Map(names, func(name mesh.GatewayName) gateway.PlannedFleet { return t.ingress.plans.Get(name).PlannedFleet })
}

// ingressView builds the view of one instance of an ingress or API gateway.
func (t *tables) ingressView(s *registeredSidecar, requests uint32) *View {
	name := mesh.GatewayName{Kind: s.Gateway.Kind, Name: s.Service.Name}
	var plan gateway.RegisteredPlan
	if len(s.Gateway.Binds) > 0 {
		plan = t.ingress.plans.Get(name)
	}
	return t.encode(plan.Plan.Plan, requests, func(add func(resource.Type, encoding)) {
		for _, table := range plan.Plan.Tables {
			add(resource.RouteTable, t.ingress.tables.Get(ingressTable{name, table.Name}))
		}
		for _, spec := range plan.Plan.Listeners {
			add(resource.Listener, t.count(listenerOfInstance(spec, s.Sidecar).Encode()))
		}
		for _, secret := range plan.Certificates {
			add(resource.Secret, t.secrets.Get(secret))
		}
	})
}

// listenerOfInstance returns a gateway's listener with the addresses and the settings of one of its registrations.
func listenerOfInstance(spec listeners.Spec, s *merged.Sidecar) listeners.Spec {
	ips := lists.Map(s.Gateway.Binds, netip.AddrPort.Addr)
	own := *spec.Registered
	own.MoreIPs, own.MaxRequestHeadersKB = ips[1:], cmp.Or(own.MaxRequestHeadersKB, s.MaxRequestHeadersKB)
	own.Traced = s.BootstrapKeys != nil && s.BootstrapKeys.TracingJSON != ""
	spec.Address, spec.Registered = netip.AddrPortFrom(ips[0], spec.Address.Port()), &own
	return spec
}
