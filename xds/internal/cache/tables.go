package cache

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unique"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/text/suggest"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/endpoints"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/meshgateway"
	"github.com/muster/muster/xds/internal/translate/observability"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// tables wires translation into a memo graph. Each table reads only those declared before it. The small ones in the middle are
// there to stop a change: most new values of a service leave its shape, its exposure and its sidecars as they were.
type tables struct {
	graph memo.Graph
	// catalog is how planners read the tables.
	catalog translate.Catalog
	// encoded and planned count resources and fleets' plans.
	encoded, planned func()
	// reportsOff leaves the logs for reports out of all listeners. It never changes.
	reportsOff bool
	// planCaches are by fleet.
	planCaches map[string]*gateway.Cache
	// sidecars are those that have been entered in aliases.
	sidecars map[catalog.ServiceName][]*registeredSidecar
	// lastSecrets are those that have been entered in fleetSecrets.
	lastSecrets map[string]fleet.Secrets
	// ingress has the tables of the ingress and API gateways that are registered.
	ingress ingressTables

	fleets           *memo.Input[struct{}, []*fleet.Fleet]
	fleetSecrets     *memo.Input[string, fleet.Secrets]
	mesh             *memo.Input[struct{}, mesh.State]
	chains           *memo.Input[catalog.ServiceName, *mesh.Chain]
	failovers        *memo.Input[mesh.Target, []mesh.Target]
	ingresses        *memo.Input[string, *mesh.Ingress]
	leaves           *memo.Input[mesh.Identity, *mesh.Leaf]
	services         *memo.Input[catalog.ServiceName, *merged.Service]
	aliases          *memo.Set[aliasHash, *registeredSidecar]
	registered       *memo.Set[struct{}, catalog.ServiceName]
	exposed          *memo.Set[struct{}, catalog.ServiceName]
	backers          *memo.Set[backendKey, catalog.ServiceName]
	linked           *memo.Set[string, catalog.ServiceName]
	rollbacks        *memo.Input[string, gateway.Rollbacks]
	clusterRollbacks *memo.Input[catalog.ServiceName, quarantine.ClusterRollbacks]

	// staleSources are those that concern every proxy, and emptySources the others.
	staleSources, emptySources *memo.Input[struct{}, merged.StaleSources]
	narrowed                   *memo.Input[narrowedKey, bool]
	meshBeforeOutage           *memo.Input[struct{}, mesh.State]
	staleReasons               *memo.Func[catalog.ServiceName, merged.StaleReason]
	staleTargets               *memo.Func[translate.Target, bool]
	staleMesh                  *memo.Func[struct{}, bool]

	addressTables
	meshGatewayTables

	authorities   *memo.Func[struct{}, translate.Authorities]
	defaultPolicy *memo.Func[struct{}, mesh.Policy]
	intentions    *memo.Func[string, translate.Intentions]
	shapes        *memo.Func[catalog.ServiceName, translate.Shape]
	nearestNames  *memo.Func[catalog.ServiceName, string]
	seniorities   *memo.Func[catalog.ServiceName, merged.Seniority]
	exposures     *memo.Func[catalog.ServiceName, *gateway.Exposure]
	members       *memo.Func[translate.Target, []endpoints.Member]
	problems      *memo.Func[catalog.ServiceName, []catalog.Problem]
	fleetPlans    *memo.Func[string, fleetPlan]

	assignments      *memo.Func[translate.Target, encoding]
	clusters         *memo.Func[translate.Cluster, encoding]
	filterChains     *memo.Func[translate.ChainSpec, *translate.BuiltChain]
	specs            *memo.Func[translate.Spec, encoding]
	secrets          *memo.Func[translate.Secret, encoding]
	gatewayListeners *memo.Func[fleetResource, encoding]
	gatewayTables    *memo.Func[fleetResource, encoding]
	rateLimits       *memo.Func[fleetResource, encoding]
	keySets          *memo.Func[fleetResource, encoding]
	transparents     *memo.Func[transparentKey, *View]
	outbounds        *memo.Func[outboundKey, outbound]
	loggedListeners  *memo.Func[*resource.Resource, *resource.Resource]
	views            *memo.Func[Client, *View]
}

// encoding is one encoded resource, or why it could not be encoded.
type encoding struct {
	resource *resource.Resource
	err      error
}

func newTables(encoded, planned func()) *tables {
	t := &tables{encoded: encoded, planned: planned}
	t.planCaches, t.sidecars = map[string]*gateway.Cache{}, map[catalog.ServiceName][]*registeredSidecar{}
	g := &t.graph
	t.fleets = memo.NewInput[struct{}, []*fleet.Fleet](g)
	t.fleetSecrets = memo.NewInput[string, fleet.Secrets](g)
	t.mesh = memo.NewInput[struct{}, mesh.State](g)
	t.chains = memo.NewInput[catalog.ServiceName, *mesh.Chain](g)
	t.failovers = memo.NewInput[mesh.Target, []mesh.Target](g)
	t.ingresses = memo.NewInput[string, *mesh.Ingress](g)
	t.leaves = memo.NewInput[mesh.Identity, *mesh.Leaf](g)
	t.services = memo.NewInput[catalog.ServiceName, *merged.Service](g)
	t.meshGatewayTables = newMeshGatewayTables(g)
	t.aliases = memo.NewSet[aliasHash, *registeredSidecar](g)
	t.registered = memo.NewSet[struct{}, catalog.ServiceName](g)
	t.exposed = memo.NewSet[struct{}, catalog.ServiceName](g)
	t.backers = memo.NewSet[backendKey, catalog.ServiceName](g)
	t.linked = memo.NewSet[string, catalog.ServiceName](g)
	t.rollbacks = memo.NewInput[string, gateway.Rollbacks](g)
	t.clusterRollbacks = memo.NewInput[catalog.ServiceName, quarantine.ClusterRollbacks](g)

	t.staleSources = memo.NewInput[struct{}, merged.StaleSources](g)
	t.emptySources = memo.NewInput[struct{}, merged.StaleSources](g)
	t.narrowed = memo.NewInput[narrowedKey, bool](g)
	t.meshBeforeOutage = memo.NewInput[struct{}, mesh.State](g)
	t.staleReasons = memo.NewFunc(g, t.staleReasonOf, equal)
	t.staleTargets = memo.NewFunc(g, t.isTargetStale, equal)
	t.staleMesh = memo.NewFunc(g, t.isMeshStale, equal)

	t.authorities = memo.NewFunc(g, func(all struct{}) translate.Authorities { return translate.AuthoritiesOf(t.mesh.Get(all)) }, equal)
	t.defaultPolicy = memo.NewFunc(g, func(all struct{}) mesh.Policy { return t.mesh.Get(all).DefaultPolicy() }, equal)
	t.intentions = memo.NewFunc(g, func(destination string) translate.Intentions {
		return translate.IntentionsFor(destination, t.mesh.Get(struct{}{}))
	}, deepEqual)
	t.shapes = memo.NewFunc(g, func(name catalog.ServiceName) translate.Shape {
		return translate.ShapeOf(t.services.Get(name))
	}, deepEqual)
	addresses := t.declareAddresses()
	t.nearestNames = memo.NewFunc(g, t.nearestName, equal)
	t.seniorities = memo.NewFunc(g, func(name catalog.ServiceName) (seniority merged.Seniority) {
		if service := t.services.Get(name); service != nil {
			seniority = service.Seniority
		}
		return seniority
	}, equal)
	t.exposures = memo.NewFunc(g, func(name catalog.ServiceName) *gateway.Exposure {
		return gateway.ExposureOf(t.services.Get(name))
	}, deepEqual)
	t.members = memo.NewFunc(g, func(target translate.Target) []endpoints.Member {
		if target.IsBackend() {
			return endpoints.BackendMembers(target, t.backersOf(target))
		}
		if target.Via != "" {
			return endpoints.GatewayMembers(target, t.services.Get(target.Service), t.meshGatewaysOf)
		}
		return endpoints.FailoverMembers(target, t.failovers.Get, t.services.Get)
	}, slices.Equal)
	t.declareIngressPlans()
	t.problems = memo.NewFunc(g, t.serviceProblems, slices.Equal)
	t.fleetPlans = memo.NewFunc(g, t.planFleet, samePlan)

	t.assignments = memo.NewFunc(g, func(target translate.Target) encoding {
		return t.count(endpoints.Assignment(target.Name(), t.members.Get(target), target.Proxyless))
	}, sameEncoding)
	t.clusters = memo.NewFunc(g, func(spec translate.Cluster) encoding { return t.count(spec.Encode()) }, sameEncoding)
	t.filterChains = memo.NewFunc(g, func(spec translate.ChainSpec) *translate.BuiltChain { return new(spec.BuildChain()) }, equal)
	t.specs = memo.NewFunc(g, func(spec translate.Spec) encoding { return t.count(spec.Encode(t.catalog)) }, sameEncoding)
	t.secrets = memo.NewFunc(g, func(spec translate.Secret) encoding { return t.count(spec.Encode()) }, sameEncoding)
	t.declareFleetResources()
	t.transparents = memo.NewFunc(g, t.encodeTransparent, sameView)
	t.declareIngressResources()
	t.outbounds = memo.NewFunc(g, t.encodeOutbound, sameOutbound)
	t.loggedListeners = memo.NewFunc(g, t.loggedListener, sameResource)
	t.views = memo.NewFunc(g, t.viewWithStaleParts, sameView)
	t.catalog = translate.Catalog{
		Shape: t.shapes.Get, Seniority: t.seniorities.Get, Intentions: t.intentions.Get,
		Addresses: addresses, FilterChain: t.filterChains.Get,
		Authorities: func() translate.Authorities { return t.authorities.Get(struct{}{}) },
		Fleets:      func() []*fleet.Fleet { return t.fleets.Get(struct{}{}) },
		Traffic:     translate.Traffic{Chain: t.chains.Get, Failovers: t.failovers.Get, GatewayMode: t.gatewayModes.Get, Ingress: t.ingresses.Get},
	}
	return t
}

// serviceProblems lists what a service asks for and cannot have, whichever proxies are connected.
func (t *tables) serviceProblems(name catalog.ServiceName) []catalog.Problem {
	service := t.services.Get(name)
	if service == nil || service.Departed {
		return nil
	}
	problems := sidecar.Problems(service, t.catalog, t.defaultPolicy.Get(struct{}{}))
	problems = append(problems, meshgateway.Problems(service, t.catalog, t.hasMeshGateways)...)
	problems = append(problems, meshgateway.AddressProblems(service, gateway.IsExposed(service), t.catalog, t.hasMeshGateways, t.services.Get)...)
	problems = append(problems, t.ingressProblems(service)...)
	return slices.Concat(problems, observability.Problems(service), gateway.Problems(service, t.catalog.Fleets()))
}

// nearestName returns the registered name that another looks like a misspelling of, or "".
func (t *tables) nearestName(name catalog.ServiceName) string {
	var names []string
	for _, registered := range t.registered.Members(struct{}{}) {
		names = append(names, registered.String())
	}
	slices.Sort(names)
	return suggest.Closest(name.String(), names)
}

// put enters a service's new value, nil if it is gone.
func (t *tables) put(name catalog.ServiceName, service *merged.Service) {
	t.putSidecars(name, service)
	t.registered.Put(struct{}{}, name, service != nil && !service.Departed)
	t.exposed.Put(struct{}{}, name, gateway.IsExposed(service))
	t.putBackends(name, service)
	t.putAddressed(addressedService{name: name}, translate.MayHaveAddress(service))
	t.putLinks(name, service)
	t.putForMeshGateways(name, service)
	t.putIngressGateways(name, service)
	if service == nil {
		t.services.Delete(name)
	} else {
		t.services.Set(name, service)
	}
}

// encode builds the view of a plan, for a proxy in which a service may have so many requests open.
// addMore, if it is not nil, adds the resources that the plan has no specs for.
func (t *tables) encode(plan translate.Plan, requests uint32, addMore func(add func(resource.Type, encoding))) *View {
	plan.Clusters = t.catalog.Complete(plan.Clusters)
	view := &View{targets: make(map[string]unique.Handle[translate.Target], len(plan.Clusters))}
	add := func(kind resource.Type, e encoding) {
		view.Err = errors.Join(view.Err, e.err)
		view.Sets[kind] = append(view.Sets[kind], e.resource)
	}
	for spec := range plan.SizedClusters(requests) {
		add(resource.Cluster, t.clusters.Get(spec))
		if !spec.IsFixed() {
			spec.Target.Prefer = spec.Prefer
			view.targets[spec.Name] = unique.Make(spec.Target)
		} else if spec.Servers != "" {
			view.addServers(spec.Name, spec.Target)
		}
	}
	for kind, specs := range plan.Specs {
		for _, spec := range specs {
			add(resource.Type(kind), t.specs.Get(spec))
		}
	}
	for _, spec := range t.meshSecrets(plan) {
		add(resource.Secret, t.secrets.Get(spec))
	}
	if addMore != nil {
		addMore(add)
	}
	for _, ref := range plan.Leaves {
		view.Identities = append(view.Identities, ref.Identity)
	}
	if view.Err != nil {
		return &View{Err: fmt.Errorf("the configuration would not be valid: %w", view.Err)}
	}
	for kind, set := range view.Sets {
		view.Sets[kind] = resource.NewSet(set)
	}
	return view
}

// count counts an encoding for the metrics, and returns it.
func (t *tables) count(r *resource.Resource, err error) encoding {
	t.encoded()
	return encoding{r, err}
}

func sameEncoding(a, b encoding) bool {
	return sameResource(a.resource, b.resource) && sameError(a.err, b.err)
}

// sameResource reports whether two resources, which may be nil, are equal. It also compares what does not follow from the bytes.
func sameResource(a, b *resource.Resource) bool {
	return a == b || resource.Same(a, b) && a.BindsOnce == b.BindsOnce && a.ByPlace == b.ByPlace
}

func equal[V comparable](a, b V) bool { return a == b }

func deepEqual[V any](a, b V) bool { return reflect.DeepEqual(a, b) }
