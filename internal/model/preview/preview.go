// Package preview describes what a deploy would do to a catalog, before it happens.
package preview

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
)

// These stand for what only a scheduler decides. The addresses are reserved for documentation, and
// are never dialled.
const (
	Node      = "any node"
	HostIP    = "192.0.2.1"
	DriverIP  = "198.51.100.1"
	FirstPort = 20000
)

// These map what has not been deployed yet, by the code that maps real registrations. The package of each source
// sets its own, which it would otherwise have to export. A live source is one of that package's, or nil to contact nobody.
var (
	// Consul maps registrations under the configuration entries of the live Consul.
	Consul func(ctx context.Context, live catalog.Source, registrations []Registration) (Change, error)
	// Nomad maps a job as if one allocation of each group, and of each canary, were healthy. The variables are
	// definitions in HCL, for a job in HCL.
	Nomad func(ctx context.Context, live catalog.Source, job, variables string) (Job, error)
	// NomadJSON has a live Nomad turn a job in HCL into the JSON of its API.
	NomadJSON func(ctx context.Context, live catalog.Source, job, variables string) ([]byte, error)
	// NomadSidecars lists the services of a job in JSON whose tags ask for a sidecar.
	NomadSidecars func(job []byte) ([]Sidecar, error)
	// Marathon maps the apps of a definition, with one task each, beside the services that are live.
	Marathon func(definition []byte, live []catalog.Service, forceHost bool) (Change, error)
)

// Change is what a deploy does to one catalog.
type Change struct {
	// Services have only the new registrations.
	Services []catalog.Service
	// Withdraw returns what stays of a live service, and whether the service itself does.
	Withdraw func(catalog.Service) (rest catalog.Service, stays bool)
	// Problems belong to no service. Warnings say what could not be checked.
	Problems, Warnings []catalog.Problem
}

// Withdrawing returns a [Change.Withdraw] that takes some instances away, and their proxies with them.
func Withdrawing(goes func(catalog.ServiceName, catalog.Instance) bool) func(catalog.Service) (catalog.Service, bool) {
	return func(live catalog.Service) (catalog.Service, bool) {
		rest := live
		rest.Instances = slices.DeleteFunc(slices.Clone(live.Instances), func(i catalog.Instance) bool { return goes(live.Name, i) })
		rest.Proxies = slices.DeleteFunc(slices.Clone(live.Proxies), func(p catalog.Proxy) bool {
			return goes(live.Name, p.Instance) || goes(live.Name, catalog.Instance{ID: p.For})
		})
		return rest, len(rest.Instances)+len(rest.Proxies) > 0 || len(live.Instances)+len(live.Proxies) == 0
	}
}

// Job is what a Nomad job registers.
type Job struct {
	// Native is for Nomad's own catalog.
	Native Change
	Consul []Registration
	// Allocations are the IDs of the job's present ones. It is nil if Nomad was not asked.
	Allocations map[string]bool
}

// Sidecar is one that a service of a Nomad job asks for.
type Sidecar struct {
	// Group is the index of the service's group in the job. Service may have variables.
	Group   int
	Service string
	// Nameable says that Service has none, and is the name of no other service of the group.
	Nameable bool
	// InConsul says that Nomad registers the service in Consul, and Upstreams that the sidecar has some.
	InConsul, Upstreams bool
	// PortLabels are those that its tags, or its canary's, name for the inbound port.
	PortLabels []string
	// Late says why no server can know of the service before the application has started, and is empty if one can.
	Late string
	// Problems have no subject.
	Problems []catalog.Problem
}

// NamesPort reports whether one of a sidecar's PortLabels means a port's label. It may be from the name of a variable, which has
// _ for each -.
func NamesPort(name, label string) bool {
	return name == label || name == strings.ReplaceAll(label, "-", "_")
}

// Registration is a service as it is given to a Consul agent, and decodes from the agent's API.
type Registration struct {
	Kind, ID, Name, Address string
	// Namespace and Partition are those of Consul Enterprise.
	Namespace, Partition string
	Port                 int
	Tags                 []string
	Meta                 map[string]string
	TaggedAddresses      map[string]struct {
		Address string
		Port    int
	}
	Weights *struct{ Passing, Warning int }
	// Proxy has the form of Consul's API.
	Proxy   json.RawMessage
	Connect struct {
		Native         bool
		SidecarService *Registration
	}
	// Origin tells a person where to find it.
	Origin string `json:"-"`
}
