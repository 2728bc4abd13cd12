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

// This file remembers which versions this server has sent. A client that reconnects with one of them while
// a source is stale has nothing newer, and so can be updated. The history outlasts a restart; a server
// that saves no state has none.

// maxSentVersions bounds the memory of a long outage. Forgetting only makes streams more careful.
const maxSentVersions = 1 << 17

// ClientVersion is the version of all that a client has of one type.
type ClientVersion struct {
	Client  Client
	Kind    resource.Type
	Version string
}

// RecordSent notes that a client leaves with a version that this server sent it. The note lasts until the stale sources change.
func (c *Cache) RecordSent(version ClientVersion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sentVersions == nil || len(c.sentVersions) >= maxSentVersions {
		c.sentVersions = map[ClientVersion]bool{}
	}
	c.sentVersions[version] = true
}

// WasSent reports whether a version is known to be from this server, and so no newer than what it has.
func (c *Cache) WasSent(version ClientVersion) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sentVersions[version] || c.inHistory(version)
}

// historyKey names a client in the saved history, and is the same after a restart. It covers the
// proxy's size, because proxies of different sizes are sent different clusters, and whether it reports, which changes its listeners.
func (c Client) historyKey() uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%#v %#v %d", c.identity, c.owner, c.requests)
	if c.reports {
		_, _ = fmt.Fprint(hash, " reports")
	}
	for withheld := range c.withheld.All {
		_, _ = fmt.Fprintf(hash, " %q", withheld.Service.Name)
	}
	return hash.Sum64()
}

// recordView adds the versions of a new view to the history.
func (c *Cache) recordView(client Client, view *View) {
	if c.history == nil || client.kind.Proxyless || view.Err != nil {
		return
	}
	c.history.Record(client.historyKey(), merged.Versions{
		Clusters: view.Sets[resource.Cluster].Hash(), Listeners: view.Sets[resource.Listener].Hash(),
		Routes: view.Sets[resource.RouteTable].Hash(), AccessRules: view.Sets[resource.Extension].Hash(),
	})
}

// leaveHistory tells the history that a client's view is no longer kept up to date.
func (c *Cache) leaveHistory(client Client) {
	if c.history != nil && !client.kind.Proxyless {
		c.history.Leave(client.historyKey())
	}
}

func (c *Cache) inHistory(version ClientVersion) bool {
	if c.history == nil || version.Client.kind.Proxyless {
		return false
	}
	// A fleet's view of the default size is recorded even when no gateway is connected.
	unsized := version.Client
	unsized.requests = 0
	known := slices.Concat(c.history.Of(version.Client.historyKey()), c.history.Of(unsized.historyKey()))
	return slices.ContainsFunc(known, func(v merged.Versions) bool {
		hashes := map[resource.Type]uint64{
			resource.Cluster: v.Clusters, resource.Listener: v.Listeners, resource.RouteTable: v.Routes, resource.Extension: v.AccessRules,
		}
		hash, recorded := hashes[version.Kind]
		return recorded && resource.Version(hash) == version.Version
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
		client := Proxy(catalog.ProxyIdentity{Gateway: f.Name})
		for _, each := range []Client{client, client.Reporting()} {
			c.fleetWatches = append(c.fleetWatches, c.views.watch(each, func(time.Time) {}))
		}
	}
	for _, watch := range earlier {
		watch.leave()
	}
}
