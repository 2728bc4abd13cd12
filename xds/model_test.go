package xds

import (
	"maps"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/resource"
)

// envoyModel drives a client as Envoy does. A new or changed cluster warms until endpoints come
// after it, and no cluster request leaves meanwhile. A listener warms until it has its route table.
// The earlier form of either serves until then.
type envoyModel struct {
	*client
	identity                  catalog.ProxyIdentity
	activeClusters, warming   map[string]bool
	active, warmingListeners  map[string]destination
	initialized, owesClusters bool
	// order is that in which types were first asked for, and are asked for again on a new stream.
	order []resource.Type
}

// destination is where a listener leads: one of the two.
type destination struct{ cluster, table string }

func (f *fixture) startEnvoy(identity catalog.ProxyIdentity) *envoyModel {
	e := &envoyModel{
		client: f.connect(identity), identity: identity, order: []resource.Type{cds},
		activeClusters: map[string]bool{}, warming: map[string]bool{},
		active: map[string]destination{}, warmingListeners: map[string]destination{},
	}
	e.subscribe(cds)
	return e
}

// synced returns an Envoy that has taken in and acknowledged everything.
func (f *fixture) synced(identity catalog.ProxyIdentity) *envoyModel {
	f.t.Helper()
	e := f.startEnvoy(identity)
	e.settle()
	e.expectRendered(f.Server)
	return e
}

func (e *envoyModel) reconnect(f *fixture) {
	e.hangUp()
	e.open(f)
	for _, kind := range e.order {
		if kind == cds && len(e.warming) > 0 {
			e.owesClusters = true
		} else {
			e.subscribe(kind, e.types[kind].names...)
		}
	}
}

func (e *envoyModel) settle() {
	e.t.Helper()
	for busy := true; busy; {
		busy = e.step() || e.sendOne()
	}
}

// step takes in one response, if there is one, and checks that traffic still has somewhere to go.
func (e *envoyModel) step() bool {
	e.t.Helper()
	u, ok := e.next()
	if !ok {
		return false
	}
	switch u.kind {
	case cds:
		e.applyClusters(u)
	case eds:
		for _, name := range u.changed {
			if e.warming[name] {
				delete(e.warming, name)
				e.activeClusters[name] = true
			}
		}
	case lds:
		e.applyListeners(u)
	}
	e.activateListeners()
	if u.kind != cds {
		e.ack(u.kind)
	}
	if e.owesClusters && len(e.warming) == 0 {
		e.ack(cds)
		if e.owesClusters = false; !e.initialized {
			e.initialized, e.order = true, append(e.order, lds)
			e.subscribe(lds)
		}
	}
	e.checkDestinations(u)
	return true
}

func (e *envoyModel) applyClusters(u update) {
	for _, name := range u.removed {
		delete(e.activeClusters, name)
		delete(e.warming, name)
	}
	names := without(e.types[eds].names, u.removed)
	for _, name := range u.changed {
		var cluster clusterv3.Cluster
		if e.decode(cds, name, &cluster); cluster.GetType() == clusterv3.Cluster_EDS {
			e.warming[name], names = true, append(names, name)
		} else {
			e.activeClusters[name] = true
		}
	}
	e.owesClusters, e.types[cds].accepted = true, e.types[cds].latest
	e.watch(eds, names)
}

func (e *envoyModel) applyListeners(u update) {
	for _, name := range u.removed {
		delete(e.active, name)
		delete(e.warmingListeners, name)
	}
	for _, name := range u.changed {
		var listener listenerv3.Listener
		e.decode(lds, name, &listener)
		filters := listener.GetFilterChains()[0].GetFilters()
		last, err := filters[len(filters)-1].GetTypedConfig().UnmarshalNew()
		must(e.t, err)
		switch filter := last.(type) {
		case *tcpproxyv3.TcpProxy:
			e.warmingListeners[name] = destination{cluster: filter.GetCluster()}
		case *hcmv3.HttpConnectionManager:
			e.warmingListeners[name] = destination{table: filter.GetRds().GetRouteConfigName()}
		}
	}
}

func (e *envoyModel) activateListeners() {
	var tables []string
	for name, to := range e.warmingListeners {
		if to.table == "" || e.types[rds].resources[to.table] != nil {
			e.active[name] = to
			delete(e.warmingListeners, name)
		} else {
			tables = append(tables, to.table)
		}
	}
	for _, to := range e.active {
		tables = append(tables, to.table)
	}
	e.watch(rds, without(tables, []string{""}))
}

func (e *envoyModel) watch(kind resource.Type, names []string) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if slices.Equal(names, e.types[kind].names) {
		return
	}
	if !slices.Contains(e.order, kind) {
		e.order = append(e.order, kind)
	}
	e.subscribe(kind, names...)
}

func (e *envoyModel) checkDestinations(after update) {
	e.t.Helper()
	for listener, to := range e.active {
		for _, cluster := range e.clustersOf(to) {
			if !e.activeClusters[cluster] {
				e.t.Fatalf("after %q, listener %s leads to cluster %s, which is absent or warming", after, listener, cluster)
			}
		}
	}
}

func (e *envoyModel) clustersOf(to destination) (clusters []string) {
	if to.table == "" {
		return []string{to.cluster}
	}
	var table routev3.RouteConfiguration
	e.decode(rds, to.table, &table)
	for _, host := range table.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			weighted := route.GetRoute().GetWeightedClusters().GetClusters()
			for _, share := range weighted {
				clusters = append(clusters, share.GetName())
			}
			if len(weighted) == 0 {
				clusters = append(clusters, route.GetRoute().GetCluster())
			}
		}
	}
	return clusters
}

func (e *envoyModel) decode(kind resource.Type, name string, into proto.Message) {
	must(e.t, e.types[kind].resources[name].GetResource().UnmarshalTo(into))
}

// expectRendered checks that the proxy runs, byte for byte, what a server renders for it.
func (e *envoyModel) expectRendered(server *Server) {
	e.t.Helper()
	if len(e.warming)+len(e.warmingListeners) > 0 {
		e.t.Fatalf("still warming: clusters %v, listeners %v", e.warming, e.warmingListeners)
	}
	r, err := server.Render(e.identity)
	must(e.t, err)
	for kind, want := range [...]map[string]string{
		cds: encoded(e.t, r.Clusters), eds: encoded(e.t, r.Endpoints), lds: encoded(e.t, r.Listeners), rds: encoded(e.t, r.Routes),
	} {
		got := map[string]string{}
		for name, each := range e.types[kind].resources {
			got[name] = string(each.GetResource().GetValue())
		}
		if !maps.Equal(got, want) {
			e.t.Fatalf("%v holds %s %q, want %q", e.identity, resource.Type(kind), got, want)
		}
	}
}

func encoded[M envoyconf.Message](t tester, messages []M) map[string]string {
	byName := map[string]string{}
	for _, message := range messages {
		body := envoyconf.MustPack(message)
		byName[nameOf(t, body)] = string(body.GetValue())
	}
	return byName
}
