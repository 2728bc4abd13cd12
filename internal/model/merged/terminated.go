package merged

import (
	"github.com/muster/muster/catalog"
)

// Terminated says how the mesh reaches a service through terminating gateways. Instances coming and going do not change it.
type Terminated struct {
	// Links, Protocol, Subsets and Refusal are as in [catalog.Terminated].
	Links    []catalog.Link
	Protocol catalog.Protocol
	Subsets  []string
	Refusal  string
	// Bypassed says that every instance has a sidecar, so that callers have no use for the gateways.
	Bypassed bool
	// Destination is set for a Destination entry, which has Addresses.
	Destination bool
	Addresses   []DestinationAddress
}

// DestinationAddress is an address of a Destination entry, as transparent callers dial it. Its host is in lower case.
type DestinationAddress struct {
	catalog.Address
	// Subset has only this address.
	Subset string
}

// OutsideMesh returns the endpoints at which terminating gateways dial a linked service.
func (s *Service) OutsideMesh() []Endpoint {
	if s.Meshed {
		return s.Unproxied
	}
	return s.Endpoints
}
