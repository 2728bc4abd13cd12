package xds

import (
	"errors"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// Resources is everything that one proxy is sent, each list sorted by name.
type Resources struct {
	Clusters  []*clusterv3.Cluster
	Endpoints []*endpointv3.ClusterLoadAssignment
	Listeners []*listenerv3.Listener
	// Routes have a stand-in for each password hash.
	Routes []*routev3.RouteConfiguration
	// Secrets name the server's files in place of their content. Those of the mesh are left out.
	Secrets []*tlsv3.Secret
	// Extensions are a sidecar's rules on who may call, and a gateway's rate limits and keys for tokens.
	Extensions []*corev3.TypedExtensionConfig
}

// Render returns what a proxy would be sent now, whether or not it is connected.
func (s *Server) Render(identity catalog.ProxyIdentity) (*Resources, error) {
	if !s.cache.IsReady() {
		return nil, errors.New("the sources have not been read yet")
	}
	sets, err := s.cache.Snapshot(cache.Proxy(identity))
	if err != nil {
		return nil, err
	}
	var r Resources
	err = errors.Join(
		decode(sets[resource.Cluster], &r.Clusters),
		decode(sets[resource.Endpoints], &r.Endpoints),
		decode(sets[resource.Listener], &r.Listeners),
		decode(sets[resource.RouteTable], &r.Routes),
		decode(sets[resource.Secret], &r.Secrets),
		decode(sets[resource.Extension], &r.Extensions))
	for _, table := range r.Routes {
		err = errors.Join(err, filters.HidePasswords(table))
	}
	return &r, err
}

func decode[M any, P interface {
	*M
	proto.Message
}](set resource.Set, into *[]P) error {
	for _, r := range set {
		message := P(new(M))
		if err := proto.Unmarshal(r.Body, message); err != nil {
			return err
		}
		*into = append(*into, message)
	}
	return nil
}
