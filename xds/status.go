package xds

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/survey"
)

// ProxyStatus describes one connected proxy.
type ProxyStatus struct {
	ID   string `json:"id"`
	Node string `json:"node"`
	// Kind is "sidecar", "gateway" or "grpc", or the [catalog.GatewayKind] of a gateway that is registered in Consul.
	Kind    string `json:"kind"`
	Service string `json:"service,omitempty"`
	Gateway string `json:"gateway,omitempty"`
	Address string `json:"address"`
	// Credential is "consul", "nomad", "cert" or "token", where the proxy had to present one.
	Credential string `json:"credential,omitempty"`
	// Allocation is the Nomad allocation that the proxy runs in, if it does.
	Allocation string `json:"allocation,omitempty"`
	// LaunchRecord is what the proxy's bootstrap recorded of its start. Its form is for Muster's own command.
	LaunchRecord string `json:"-"`
	// Sidecar is the proxy ID of the registration that a sidecar is served from.
	Sidecar string `json:"sidecar,omitempty"`
	// Protocol is "delta" or "sotw".
	Protocol string `json:"protocol"`
	// ClientVersion is that of Envoy or of the gRPC library.
	ClientVersion string    `json:"client_version"`
	ConnectedAt   time.Time `json:"connected_at"`
	// State is "synced", "syncing", "waiting" or "rejected". The last two have a Reason.
	State    string   `json:"state"`
	Reason   string   `json:"reason,omitempty"`
	Versions Versions `json:"versions"`
}

// Versions are hashes of what a proxy has been sent. One is empty for a type that it did not ask for.
type Versions struct {
	Clusters  string `json:"clusters"`
	Endpoints string `json:"endpoints"`
	Listeners string `json:"listeners"`
	Routes    string `json:"routes"`
}

// Proxies describes the connected proxies, sorted by ID.
func (s *Server) Proxies() []ProxyStatus {
	proxies := []ProxyStatus{}
	for _, stream := range s.ads.Streams() {
		proxies = append(proxies, proxyStatus(stream))
	}
	return proxies
}

// Problems lists conflicts between services, and proxies that are in trouble. Mistakes within one
// registration are the watcher's to report.
func (s *Server) Problems() []catalog.Problem {
	return slices.Concat(s.cache.Problems(), s.leaves.Problems(), s.transport.Problems(), s.ads.Problems())
}

// takeSurvey returns a reader of the plans, which also knows what the connected terminating gateways are not sent.
func (s *Server) takeSurvey() explain.Survey {
	taken := s.cache.Survey()
	taken.Withheld = sync.OnceValue(func() map[survey.StandIn]bool {
		withheld := map[survey.StandIn]bool{}
		for _, stream := range s.ads.Streams() {
			for _, service := range stream.Withheld {
				withheld[survey.StandIn{Node: stream.Sidecar.Node, ID: stream.Sidecar.ProxyID, Service: service}] = true
			}
		}
		return withheld
	})
	return taken
}

func proxyStatus(stream ads.Status) ProxyStatus {
	status := ProxyStatus{
		ID:            stream.ID,
		Node:          cmp.Or(stream.Identity.Node, stream.Sidecar.Node),
		Kind:          cmp.Or(string(stream.GatewayKind), stream.Kind.Name),
		Gateway:       stream.Identity.Gateway,
		Address:       stream.Address,
		Credential:    string(stream.Credential),
		Allocation:    stream.Identity.Allocation,
		LaunchRecord:  stream.LaunchRecord,
		Sidecar:       stream.Sidecar.ProxyID,
		Protocol:      "sotw",
		ClientVersion: stream.Version,
		ConnectedAt:   stream.ConnectedAt,
		State:         string(stream.State),
		Reason:        stream.Reason,
		Versions: Versions{
			Clusters:  stream.Versions[resource.Cluster],
			Endpoints: stream.Versions[resource.Endpoints],
			Listeners: stream.Versions[resource.Listener],
			Routes:    stream.Versions[resource.RouteTable],
		},
	}
	if stream.Sidecar.ProxyID != "" {
		status.Service = stream.Sidecar.Service.String()
	}
	if stream.Delta {
		status.Protocol = "delta"
	}
	return status
}
