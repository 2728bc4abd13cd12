// Package merged is what Muster concluded from its sources: addresses chosen, tags read, mistakes
// turned into problems. Package watch writes it and package xds reads it. Values are immutable
// once published, and their lists are sorted, so equal catalogs give equal values.
package merged

import (
	"cmp"
	"net/netip"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/model/routing"
)

// Service is one pool of instances and everything that its registrations ask for.
type Service struct {
	Name catalog.ServiceName
	// Source is for showing. For a pool it joins PooledFrom by "+", which a source's name may have too.
	Source     string
	PooledFrom []string
	// Alias marks a pool under a member's own name. It is there for callers only, and has no
	// routes, sidecars or problems.
	Alias bool
	// Departed marks what is left of a service that is no longer registered: how it was spoken to.
	// Its callers' listeners thus stay as they are while it is being replaced. Its routes are vacant.
	Departed bool
	// Gateway is set for a name under which only Consul's gateways are registered, and is their kind.
	Gateway catalog.GatewayKind `json:",omitempty"`
	// NeedsSNI says that it is in another datacenter, and dialled at terminating gateways, which route by the SNI.
	NeedsSNI bool `json:",omitempty"`
	// Protocol is empty where neither a tag nor the catalog names one.
	Protocol catalog.Protocol
	// Meshed says that the service has inbound sidecars, and is dialled only through them.
	Meshed bool
	// Connect says that it is meshed by registered proxies, which come and go apart from its instances.
	Connect bool
	// Identities are those that its instances may have. Gateways present a leaf of the first one's authority.
	Identities []mesh.Identity
	// Displaced are the built-in identities of the services of this name that later sources have.
	Displaced []mesh.Identity
	// MeshAddresses are sorted, and have distinct IPs.
	MeshAddresses []MeshAddress
	// Terminated is nil unless terminating gateways stand in for it. If it is also Meshed, they dial it at Unproxied.
	Terminated *Terminated
	Unproxied  []Endpoint
	// LinkedAddresses are a terminating gateway's: the virtual IPs of the services that its entry names.
	LinkedAddresses map[string]MeshAddress
	// Check is the one that Envoy makes, if any.
	Check routing.Check
	// Calls is how the sidecars of other services call it.
	Calls     routing.CallPolicy `json:",omitzero"`
	Balancing Balancing          `json:",omitzero"`
	// BalancingWaits says that its tags ask for another Balancing, which a freeze holds back.
	BalancingWaits bool `json:"-"`
	Seniority      Seniority
	Endpoints      []Endpoint
	Routes         []routing.Route
	TCPRoutes      []routing.TCPRoute
	// Dropped are the routes that some of its tags ask for and do not get. Digests leave them out, as they do problems.
	Dropped []routing.DroppedRoute `json:"-"`
	// RoutedBy names the other services of its namespace whose routes may lead to it, or is "*".
	RoutedBy    []string
	Middlewares []Middleware
	Backends    []Backend
	Sidecars    []Sidecar
	Problems    []catalog.Problem
}

// Sources are those that the service is from.
func (s *Service) Sources() []string {
	if s.PooledFrom != nil {
		return s.PooledFrom
	}
	return []string{s.Source}
}

// Seniority decides between services that claim the same route. The lesser is the older.
type Seniority struct {
	SourceRank int
	Sequence   uint64
}

// Compare orders seniorities, oldest first.
func (s Seniority) Compare(other Seniority) int {
	return cmp.Or(cmp.Compare(s.SourceRank, other.SourceRank), cmp.Compare(s.Sequence, other.Sequence))
}

// Endpoint is an instance with the address that was chosen for it, and whether it gets traffic.
type Endpoint struct {
	ID, Node string
	Source   string
	Part     Part
	// Standby marks an instance that proxies turn to only once all of a better tier have failed.
	Standby bool
	// Held marks an unseen instance whose removal the brake holds back. Unenforceable marks one that gets no traffic
	// for the reason [Unenforceable]. Digests leave both out, so that they match those of earlier releases.
	Held, Unenforceable bool `json:"-"`
	// Own marks this server's own registration, which gets no traffic. Other replicas see an ordinary instance.
	Own bool `json:"-"`
	// StandsIn marks a terminating gateway among the endpoints of a linked service, as its callers see them. No catalog has one.
	StandsIn bool `json:"-"`
	// Unseen says why the catalog cannot see the instance, if it cannot. One that serves all the same
	// is a last resort: see [UnseenStandBy].
	Unseen string
	// Address is the chosen pair, with its host as registered.
	Address catalog.Address
	// SidecarAddress is dialled in place of Address, where it has a port.
	SidecarAddress catalog.Address
	// Check is where Envoy checks the instance, if it has a port. CheckIP is set where that is on
	// another host than the one that is dialled.
	Check   catalog.Address
	CheckIP netip.Addr
	// Canary puts the instance in the canaries' pool. Unless it Shares, it is not in the main one.
	Canary, Shares bool
	// Subsets are those of Consul's traffic rules that it is in.
	Subsets []string
	Health  catalog.Health
	// Dial is what proxies are given. It is empty for an instance that gets no traffic.
	Dial   []netip.AddrPort
	Weight uint32
	// Fraction, if above 0, is its fixed part of a backend's traffic.
	Fraction float64
	// Drain is the one that names the instance, if any does. Drained says that nothing else keeps traffic from it.
	Drain   *override.Override `json:"-"`
	Drained bool               `json:"-"`
	// Independent marks another server that an instance's tags name, such as the one that forward auth asks. No drain is about it.
	Independent bool `json:"-"`
	// Zone is that of its node. Prefer is its service's, and so is CanaryPercent, which only a canary has.
	Zone          string             `json:"-"`
	Prefer        routing.Preference `json:",omitzero"`
	CanaryPercent Percent            `json:",omitzero"`
	// Reason says why this address was chosen, or why the instance gets no traffic.
	Reason string
	// Fault is what its catalog has against an instance that should get traffic, and CheckOutput what its worst check printed.
	Fault       Fault               `json:"-"`
	CheckOutput catalog.CheckOutput `json:"-"`
	// AddressProblems are those of an instance in another datacenter. They count only for a caller that dials it itself.
	AddressProblems []catalog.Problem `json:"-"`
}

// IsLeftToGateways reports whether an instance of another datacenter is healthy, and has no address that is valid here.
func (e Endpoint) IsLeftToGateways() bool {
	return !e.Serving() && len(e.AddressProblems) > 0 && (e.Health == catalog.Passing || e.Health == catalog.Warning)
}

// Fault is how an instance is critical. It is 0 for one that is healthy, or that someone has taken out.
type Fault uint8

// The faults.
const (
	// FailsCheck is a check of the instance's own, or of its sidecar's.
	FailsCheck Fault = iota + 1
	// Unregistered is an instance that is starting or stopping.
	Unregistered
	// Down is all else, such as a node that has failed or a container that has exited.
	Down
)

// Unenforceable is the reason of an instance that gets no traffic because it has an allow list.
const Unenforceable = "muster.allow can be enforced only by an inbound sidecar with mTLS, so all other traffic to it is refused"

// Part is the member of a configured pool that an endpoint belongs to. It is zero outside one.
type Part struct {
	// Name is unique in the pool.
	Name string
	// Tier orders failover, lowest first. Tiers need not be consecutive.
	Tier uint16
	// Share is the part's portion of its tier's traffic. It is 0 for all parts of a tier, which
	// is then a plain union, or for none.
	Share uint16
}

// Serving reports whether the instance is offered to proxies.
func (e Endpoint) Serving() bool { return len(e.Dial) > 0 }

// UnseenStandBy reports whether unseen instances wait behind the known ones, given the number of each. They serve
// beside the known ones instead where each of those would get over ten times its usual load.
func UnseenStandBy(unseen, known int) bool { return 10*known >= known+unseen }

// InMainPool reports whether the service's own traffic may go to the endpoint.
func (e Endpoint) InMainPool() bool { return !e.Canary || e.Shares }

// CompareNames orders service names by namespace, name and datacenter.
func CompareNames(a, b catalog.ServiceName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Datacenter, b.Datacenter))
}

// Backend is one service's part of a pool that another tool's tags define.
type Backend struct {
	// Fleet is the one that read the tags. Each reads them with settings of its own.
	Fleet string
	routing.Backend
	// Meshed says that some of it is dialled through sidecars.
	Meshed    bool
	Endpoints []Endpoint
}

// Middleware is a middleware that a service's tags define, as one fleet reads them.
type Middleware struct {
	Fleet string
	routing.Middleware
}
