package cache

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
)

// This file records the versions of views in the history, which outlasts a restart. A server that
// saves no state has none.

// historyKey names a client in the saved history, and is the same after a restart. It covers the
// proxy's size, because proxies of different sizes are sent different clusters.
func (c Client) historyKey() uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%#v %#v %d", c.identity, c.owner, c.requests)
	return hash.Sum64()
}

func (c *Cache) recordView(client Client, view *View) {
	if c.history == nil || client.kind.Library || view.Err != nil {
		return
	}
	c.history.Record(client.historyKey(), merged.Versions{
		Clusters: view.Sets[resource.Cluster].Hash(), Listeners: view.Sets[resource.Listener].Hash(),
		Routes: view.Sets[resource.RouteTable].Hash(), AccessRules: view.Sets[resource.Extension].Hash(),
	})
}

func (c *Cache) leaveHistory(client Client) {
	if c.history != nil && !client.kind.Library {
		c.history.Leave(client.historyKey())
	}
}

func (c *Cache) inHistory(holding Holding) bool {
	if c.history == nil || holding.Client.kind.Library {
		return false
	}
	// A fleet's view of the default size is recorded even when no gateway is connected.
	unsized := holding.Client
	unsized.requests = 0
	known := slices.Concat(c.history.Of(holding.Client.historyKey()), c.history.Of(unsized.historyKey()))
	return slices.ContainsFunc(known, func(v merged.Versions) bool {
		hash, recorded := map[resource.Type]uint64{
			resource.Cluster: v.Clusters, resource.Listener: v.Listeners, resource.RouteTable: v.Routes, resource.Extension: v.AccessRules,
		}[holding.Kind]
		return recorded && resource.Version(hash) == holding.Version
	})
}

// watchFleets keeps the view of each fleet open for the history, with or without a gateway: after a
// restart, one may come from another replica.
func (c *Cache) watchFleets() {
	if c.history == nil {
		return
	}
	earlier := c.fleetWatches
	c.fleetWatches = nil
	for _, f := range c.tables.fleets.Get(struct{}{}) {
		c.fleetWatches = append(c.fleetWatches, c.views.watch(Proxy(catalog.ProxyIdentity{Gateway: f.Name}), func(time.Time) {}))
	}
	for _, watch := range earlier {
		watch.leave()
	}
}
