package translate

import (
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	previoushostsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/resource"
)

const connectRetries = 4

// Forward is the spec of a route table with one destination.
type Forward struct {
	Name    string
	Role    Role
	Cluster string
	Mesh    bool
	// OnlyPath is the one path that is let through. Empty means all.
	OnlyPath string
	Timeout  time.Duration
}

// Encode builds the route table.
func (f Forward) Encode() (*resource.Resource, error) {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}}
	if f.OnlyPath != "" {
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: f.OnlyPath}
	}
	host := &routev3.VirtualHost{
		Name:    "all",
		Domains: []string{"*"},
		Routes:  []*routev3.Route{{Match: match, Action: &routev3.Route_Route{Route: sendTo(f.Cluster, f.Timeout)}}},
	}
	if f.Role == Outbound {
		retryFailedConnects(host, f.Mesh)
	}
	table := &routev3.RouteConfiguration{Name: f.Name, VirtualHosts: []*routev3.VirtualHost{host}}
	return resource.Encode(f.Name, table, resource.Needs{Clusters: []string{f.Cluster}})
}

// EmptyTable answers a request for a route table that does not exist.
func EmptyTable(name string) (*resource.Resource, error) {
	return resource.Encode(name, &routev3.RouteConfiguration{Name: name}, resource.Needs{})
}

// sendTo always states the timeout. Zero is none, where unset would be Envoy's 15 s.
func sendTo(cluster string, timeout time.Duration) *routev3.RouteAction {
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}, Timeout: durationpb.New(timeout)}
}

var anotherHost = []*routev3.RetryPolicy_RetryHostPredicate{{
	Name:       "envoy.retry_host_predicates.previous_hosts",
	ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{TypedConfig: envoyconf.MustPack(&previoushostsv3.PreviousHostsPredicate{})},
}}

func retryFailedConnects(host *routev3.VirtualHost, mesh bool) {
	host.RetryPolicy = connectRetryPolicy(mesh)
	if mesh {
		// An application that passed the mark on would have its own work retried.
		host.ResponseHeadersToRemove = []string{connectFailedHeader}
	}
}

// connectRetryPolicy retries only what no application has seen, which is safe for any method.
func connectRetryPolicy(mesh bool) *routev3.RetryPolicy {
	policy := &routev3.RetryPolicy{
		RetryOn:                       "connect-failure,refused-stream,reset-before-request",
		NumRetries:                    wrapperspb.UInt32(connectRetries),
		RetryHostPredicate:            anotherHost,
		HostSelectionRetryMaxAttempts: 10,
	}
	if mesh {
		policy.RetryOn += ",retriable-headers"
		policy.RetriableHeaders = []*routev3.HeaderMatcher{{
			Name:                 connectFailedHeader,
			HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true},
		}}
	}
	return policy
}
