package sidecar

import (
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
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
func (f Forward) Encode(translate.Catalog) (*resource.Resource, error) {
	host := &routev3.VirtualHost{Name: "all", Domains: []string{"*"}, RequestBodyBufferLimit: wrapperspb.UInt64(translate.RetryBuffer)}
	needs := resource.Needs{Clusters: []string{f.Cluster}}
	if f.UpgradeCluster != "" {
		host.Routes = append(host.Routes, routetable.PlainRoute(f.OnlyPath, f.UpgradeCluster, f.Timeout, routetable.IsUpgrade))
		needs.Clusters = append(needs.Clusters, f.UpgradeCluster)
	}
	host.Routes = append(host.Routes, routetable.PlainRoute(f.OnlyPath, f.Cluster, f.Timeout))
	table := &routev3.RouteConfiguration{
		Name: f.Name, VirtualHosts: []*routev3.VirtualHost{host}, RequestHeadersToAdd: routetable.RouterHeaders,
	}
	if f.Inbound {
		host.RetryPolicy = routetable.AppRetryPolicy()
	} else {
		routetable.RetryFailedConnects(host, f.Mesh)
	}
	return resource.Encode(f.Name, table, needs)
}
