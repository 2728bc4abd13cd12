package translate

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/xds/internal/resource"
)

// Forward is the spec of a route table with one destination.
type Forward struct {
	Name    string
	Inbound bool
	Cluster string
	// UpgradeCluster takes the upgrades, if Cluster does not.
	UpgradeCluster string
	Mesh           bool
	// OnlyPath is the one path that is let through. Empty means all.
	OnlyPath string
	Timeout  time.Duration
}

// Encode builds the route table.
func (f Forward) Encode(Catalog) (*resource.Resource, error) {
	host := &routev3.VirtualHost{Name: "all", Domains: []string{"*"}, RequestBodyBufferLimit: wrapperspb.UInt64(retryBuffer)}
	needs := resource.Needs{Clusters: []string{f.Cluster}}
	if f.UpgradeCluster != "" {
		host.Routes, needs.Clusters = append(host.Routes, f.route(f.UpgradeCluster, isUpgrade)), append(needs.Clusters, f.UpgradeCluster)
	}
	host.Routes = append(host.Routes, f.route(f.Cluster))
	table := &routev3.RouteConfiguration{Name: f.Name, VirtualHosts: []*routev3.VirtualHost{host}, RequestHeadersToAdd: routerHeaders}
	if f.Inbound {
		host.RetryPolicy = appRetryPolicy()
	} else {
		retryFailedConnects(host, f.Mesh)
	}
	return resource.Encode(f.Name, table, needs)
}

func (f Forward) route(cluster string, headers ...*routev3.HeaderMatcher) *routev3.Route {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}, Headers: headers}
	if f.OnlyPath != "" {
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: f.OnlyPath}
	}
	return &routev3.Route{Match: match, Action: &routev3.Route_Route{Route: sendTo(cluster, f.Timeout)}}
}

// isUpgrade holds only for a real upgrade, as Envoy takes the header off any other request.
var isUpgrade = &routev3.HeaderMatcher{Name: "upgrade", HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true}}

// routerHeaders are added by each of Envoy's route tables.
var routerHeaders = []*corev3.HeaderValueOption{resendIdempotent, closeAfterDeclinedUpgrade}

// EmptyTable answers a request for a route table that does not exist.
func EmptyTable(name string) (*resource.Resource, error) {
	return resource.Encode(name, &routev3.RouteConfiguration{Name: name}, resource.Needs{})
}

// sendTo always states the timeout. Zero is none, where unset would be Envoy's 15 s.
func sendTo(cluster string, timeout time.Duration) *routev3.RouteAction {
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}, Timeout: durationpb.New(timeout)}
}
