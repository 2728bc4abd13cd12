package consul

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// gatewayListInterval is how often another datacenter is asked for the names of its mesh gateways. To answer, its servers go
	// through their whole catalog. One in which none is known is asked more often, as nothing reaches it meanwhile.
	gatewayListInterval = 10 * time.Second
	// federationMeta marks the gateways through which Consul's own servers reach each other.
	federationMeta = "consul-wan-federation"
)

// gatewayDirectory finds the names under which other datacenters have mesh gateways. A datacenter that fails keeps its last.
type gatewayDirectory struct {
	crossDC *crossDC

	// stopListing ends the loop that lists the datacenters, and is nil while there is none. Only the follower's goroutine uses it.
	stopListing context.CancelFunc

	mu sync.Mutex
	// listed are all other datacenters, while a local mesh gateway needs them.
	listed      []string
	datacenters map[string]*gatewayList
}

// gatewayList is the names of one datacenter's mesh gateways.
type gatewayList struct {
	drop context.CancelFunc
	// again is signalled to have it read at once.
	again chan struct{}
	names []string
	err   error
}

// update follows the given datacenters, or all but the local one if all is set, and returns their gateways. It waits briefly for
// the first answers, so that a server which has just started does not take those gateways for gone.
func (d *gatewayDirectory) update(ctx context.Context, datacenters []string, all bool, local string) map[catalog.ServiceName]bool {
	deadline := time.Now().Add(crossDCGrace)
	switch {
	case all && d.stopListing == nil:
		wakeup.Await(ctx, d.listDatacenters(ctx, local), time.Until(deadline))
	case !all && d.stopListing != nil:
		d.stopListing()
		d.stopListing = nil
	}
	for _, answered := range d.follow(ctx, datacenters, all) {
		wakeup.Await(ctx, answered, time.Until(deadline))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	gateways := map[catalog.ServiceName]bool{}
	for datacenter, list := range d.datacenters {
		for _, name := range list.names {
			gateways[serviceIn(name, datacenter, local)] = true
		}
	}
	return gateways
}

// poll calls read until wanted ends, with the pause that it returns or until again is signalled. The result is closed after the
// first call.
func (d *gatewayDirectory) poll(wanted context.Context, again <-chan struct{}, read func() (pause time.Duration)) chan struct{} {
	answered := make(chan struct{})
	d.crossDC.running.Go(func() {
		done := sync.OnceFunc(func() { close(answered) })
		defer done()
		repeat(wanted, func() error {
			pause := read()
			done()
			wakeup.Await(wanted, again, pause)
			return nil
		})
	})
	return answered
}

// listDatacenters starts the loop that keeps d.listed up to date. A failure is that of the whole source, which reports it.
func (d *gatewayDirectory) listDatacenters(ctx context.Context, local string) (answered chan struct{}) {
	wanted, stop := context.WithCancel(ctx)
	d.stopListing = stop
	return d.poll(wanted, nil, func() time.Duration {
		names, _, err := get[[]string](wanted, d.crossDC.client, "catalog/datacenters", 0)
		names = lists.Filter(lists.Map(names, strings.ToLower), func(name string) bool { return !strings.EqualFold(name, local) })
		d.mu.Lock()
		defer d.mu.Unlock()
		if names = lists.SortedSet(names); err == nil && !slices.Equal(names, d.listed) {
			d.listed = names
			wakeup.Signal(d.crossDC.wake)
		}
		return crossDCPoll
	})
}

// follow starts and stops the loops of single datacenters. It returns a channel for each new one, which is closed at its first
// answer or failure.
func (d *gatewayDirectory) follow(ctx context.Context, datacenters []string, all bool) (answers []chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if all {
		datacenters = slices.Concat(datacenters, d.listed)
	}
	for name, list := range d.datacenters {
		if !slices.Contains(datacenters, name) {
			list.drop()
			delete(d.datacenters, name)
		}
	}
	for _, name := range datacenters {
		if d.datacenters[name] == nil {
			wanted, drop := context.WithCancel(ctx)
			list := &gatewayList{drop: drop, again: make(chan struct{}, 1)}
			d.datacenters[name] = list
			answers = append(answers, d.poll(wanted, list.again, func() time.Duration { return d.read(wanted, name, list) }))
		}
	}
	return answers
}

// read reads the names of one datacenter's gateways, and returns how long to wait before the next time. A name stays until its
// own service has been seen to be empty, since only that read tells a removal from a loss of rights.
func (d *gatewayDirectory) read(ctx context.Context, datacenter string, list *gatewayList) time.Duration {
	names, err := d.crossDC.readGatewayNames(ctx, datacenter)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range list.names {
		if err != nil || d.crossDC.hasEntries(serviceIn(name, datacenter, "")) {
			names = append(names, name)
		}
	}
	names = lists.SortedSet(names)
	if (err == nil) != (list.err == nil) {
		d.crossDC.noteFailure()
	}
	if !slices.Equal(names, list.names) {
		wakeup.Signal(d.crossDC.wake)
	}
	list.names, list.err = names, err
	if len(names) == 0 || err != nil {
		return crossDCPoll
	}
	return gatewayListInterval
}

// relist has a datacenter's names read at once, as when a gateway there has changed and another may have taken its place.
func (d *gatewayDirectory) relist(datacenter string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if list := d.datacenters[datacenter]; list != nil {
		wakeup.Signal(list.again)
	}
}

// failures returns why each datacenter's last read failed, of those whose did.
func (d *gatewayDirectory) failures() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	causes := map[string]string{}
	for name, list := range d.datacenters {
		if list.err != nil {
			causes[name] = list.err.Error()
		}
	}
	return causes
}

// wireServiceSummary is one name in the list that Consul's web page shows. No other list says of which kind a name is in every
// version: that of the catalog ignores a filter before 1.14.
type wireServiceSummary struct{ Name, Kind string }

func (d *crossDC) readGatewayNames(ctx context.Context, datacenter string) (names []string, err error) {
	release, err := d.acquireRead(ctx, d.readsOf(datacenter))
	if err != nil {
		return nil, err
	}
	defer release()
	c := *d.client
	c.datacenter = datacenter
	listed, _, err := call(ctx, &c, 0, catalogHint, func(options *api.QueryOptions) (body []wireServiceSummary, meta *api.QueryMeta, err error) {
		options.Filter = `Service.Kind == "` + string(catalog.MeshGateway) + `"`
		meta, err = c.api.Raw().Query("/v1/internal/ui/services", &body, options)
		return body, meta, err
	})
	for _, summary := range listed {
		if summary.Kind == string(catalog.MeshGateway) && fitsInURL(summary.Name) {
			names = append(names, summary.Name)
		}
	}
	return names, err
}

func gatewayMode(config api.MeshGatewayConfig) catalog.MeshGatewayMode {
	return catalog.MeshGatewayMode(config.Mode)
}

// gatewayModes returns the modes that the defaults set, as [mesh.Traffic] has them.
func (e entries) gatewayModes() map[string]catalog.MeshGatewayMode {
	modes := map[string]catalog.MeshGatewayMode{}
	for key, entry := range e {
		if key.kind == api.ServiceDefaults && entry.MeshGateway.Mode != "" {
			modes[key.name] = gatewayMode(entry.MeshGateway)
		}
	}
	if mode := gatewayMode(e.global().MeshGateway); mode != "" {
		modes[mesh.Anyone] = mode
	}
	return modes
}

// subsetNames returns the names of each service's subsets, as [mesh.Traffic] has them.
func (c centralConfig) subsetNames() map[catalog.ServiceName][]string {
	names := map[catalog.ServiceName][]string{}
	for service, subsets := range c.subsets {
		names[serviceName(service)] = lists.Map(subsets, func(s subset) string { return s.name })
	}
	return names
}

// askForGateways reports whether any entry has some caller use mesh gateways.
func (e entries) askForGateways() bool {
	uses := func(config wireConfig) bool { return gatewayMode(config.meshGateway()).UsesGateway() }
	for _, entry := range e {
		if gatewayMode(entry.MeshGateway).UsesGateway() || uses(entry.UpstreamConfig.Defaults) || slices.ContainsFunc(entry.UpstreamConfig.Overrides, uses) {
			return true
		}
	}
	return false
}

// asksForGateways reports whether a registration has some upstream use mesh gateways.
func (s *wireService) asksForGateways() bool {
	proxy := cmp.Or(s.Proxy, &wireProxy{})
	return gatewayMode(proxy.MeshGateway).UsesGateway() ||
		slices.ContainsFunc(proxy.Upstreams, func(upstream wireUpstream) bool { return gatewayMode(upstream.MeshGateway).UsesGateway() })
}

// followGateways follows the mesh gateways of other datacenters: of all where there is a local one, and otherwise of those that
// callers may dial them in.
func (t *trafficFollower) followGateways(ctx context.Context, s *store) {
	var datacenters []string
	if t.entriesAskForGateways || len(s.gatewayCallers) > 0 {
		datacenters = t.crossDC.calledDatacenters()
	}
	gateways := t.crossDC.directory.update(ctx, datacenters, len(s.meshGateways) > 0, s.datacenter)
	if maps.Equal(gateways, t.gateways) {
		return
	}
	t.gateways = gateways
	deadline := time.Now().Add(crossDCGrace)
	for _, answered := range t.crossDC.want(ctx, gateways, true) {
		wakeup.Await(ctx, answered, time.Until(deadline))
	}
}
