package catalog

import (
	"cmp"
	"net"
	"strconv"

	"github.com/muster/muster/internal/text/choice"
)

// Instance is one running copy of a service.
type Instance struct {
	// ID is unique among the service's instances on one node.
	ID   string
	Node Node
	// Address is the pair that the catalog advertises.
	Address Address
	// Host and Driver are set by sources that know which network a pair is on: the node's own,
	// or one that a container driver made.
	Host, Driver *Address
	// DriverIPs has every IP of an instance that may have several on a driver's networks.
	DriverIPs []string
	// TaggedAddresses are further pairs by name, such as Consul's "wan".
	TaggedAddresses map[string]Address
	// NamedPorts are the ports that tags may refer to by label.
	NamedPorts map[string]NamedPort
	// PrivatePort is set for an instance with a network namespace of its own, which its sidecar
	// shares. It is the port on which the instance listens in there.
	PrivatePort uint16
	// Allocation is the ID of the Nomad allocation that the instance runs in, if it does.
	Allocation string
	// Container is set by the source that reads Docker's and Podman's engines.
	Container *Container
	// ConnectNative marks an instance that speaks the mesh's mTLS itself, with no sidecar.
	ConnectNative bool
	// Canary marks an instance of a new version that has tags of its own.
	Canary bool
	// Unregistered marks an instance that its scheduler knows of, though it is not registered yet
	// or any more. It gets no traffic, and is there for its sidecar and its routes.
	Unregistered bool
	Tags         []string
	// Subsets names the parts of its service that the catalog's traffic rules put it in, sorted.
	Subsets []string
	// Conditions are whatever keeps the instance from passing. None means that it passes.
	Conditions []Condition
	// NoPassingCheck says that the catalog lists the service's own checks, and that none of them
	// passes, perhaps because it has none.
	NoPassingCheck bool
	// Weights is nil for a weight of 1 in either state.
	Weights *Weights
	// Sequence orders a source's registrations by age, oldest first, and is 0 where unknown.
	// Of two services that claim one route, the older keeps it.
	Sequence uint64
	// Origin tells a person where to find the registration, if node and ID do not.
	Origin string
}

// NamedPort is one port of an instance, as each network sees it. A zero port means that it is not
// open on that network.
type NamedPort struct {
	// Host may leave its host empty, for that of the instance's host pair.
	Host       Address
	DriverPort uint16
}

// Node is a machine that instances run on.
type Node struct {
	Name            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string
	Meta            map[string]string
	// Zone is the one that the catalog states, as Consul does in a locality.
	Zone string
}

// ZoneName returns the zone that the node counts as being in: its Zone, else its meta "zone", else its datacenter.
func (n *Node) ZoneName() string { return cmp.Or(n.Zone, n.Meta["zone"], n.Datacenter) }

// Address is a host and a port that belong together.
type Address struct {
	// Host is an IP without brackets or a DNS name. On an instance, empty means its node's.
	Host string
	Port uint16
}

// String is host:port, with brackets around an IPv6 address.
func (a Address) String() string {
	return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))
}

// AddressMode says which of an instance's pairs carries traffic.
type AddressMode string

// The address modes. The zero value acts as AddressAuto, which is the advertised pair.
const (
	AddressAuto   AddressMode = "auto"
	AddressDriver AddressMode = "driver"
	AddressHost   AddressMode = "host"
)

// UnmarshalText reads a mode's name in any case.
func (m *AddressMode) UnmarshalText(text []byte) error {
	return choice.Parse(m, text, "an address mode", AddressAuto, AddressDriver, AddressHost)
}

// Health is the verdict of a check.
type Health string

// The verdicts, from best to worst. Passing and Warning instances get traffic.
const (
	Passing     Health = "passing"
	Warning     Health = "warning"
	Critical    Health = "critical"
	Maintenance Health = "maintenance"
)

// UnmarshalText reads a verdict's name in any case.
func (h *Health) UnmarshalText(text []byte) error {
	return choice.Parse(h, text, "a health state", Passing, Warning, Critical, Maintenance)
}

// Condition is one finding about an instance or its node.
type Condition struct {
	Health Health
	// Reason is a clause for people, such as `check "http" is critical`.
	Reason string
	// Output is what a failing check printed.
	Output CheckOutput
	// OwnCheck marks the result of one of the service's own checks. Only such a condition can be
	// overruled by a check that Envoy makes.
	OwnCheck bool
	// OfSidecar marks a finding about the instance's sidecar. It counts only if callers reach the
	// instance through that.
	OfSidecar bool
	// Unseen marks a critical finding that says only that the catalog has lost sight of the instance, as
	// when its agent's heartbeat fails. Such an instance may stay as its service's last resort.
	Unseen bool
	// Kind marks the conditions that the watcher adds. A source leaves it zero.
	Kind ConditionKind
}

// ConditionKind tells apart the conditions that the watcher adds to an instance.
type ConditionKind uint8

// The kinds of condition. Saved catalogs have their numbers.
const (
	// ConditionHeld is an instance that has left its catalog, and whose removal the brake holds back.
	ConditionHeld ConditionKind = iota + 1
	// ConditionExpired is an unseen instance whose time as a last resort is over.
	ConditionExpired
)

// Weights are an instance's share of traffic in each state. Zero takes it out.
type Weights struct {
	Passing, Warning uint16
}
