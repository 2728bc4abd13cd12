package bootstrap

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/netaddr"
)

const adminClusterName = "~admin"

// window is a listener that shows a few pages of the admin interface, and nothing else of it.
type window struct {
	name string
	// setting is what a person calls the address.
	setting, address string
	pages            []page
}

type page struct{ path, adminPath string }

func windowsOf(options Options) []window {
	keys := options.Catalog.keys()
	return []window{
		{"ready", "readiness address", options.ReadyAddress, []page{{"/ready", "/ready"}}},
		{"prometheus", prometheusKey, keys.PrometheusBindAddress, []page{{"/metrics", "/stats/prometheus"}}},
		{"stats", statsBindKey, keys.StatsBindAddress, []page{{"/stats", "/stats"}, {"/stats/prometheus", "/stats/prometheus"}}},
	}
}

func addWindows(config *bootstrapv3.Bootstrap, admin netaddr.Address, windows []window) error {
	static := config.GetStaticResources()
	var taken []netip.AddrPort
	if ip, ok := admin.IP(); ok {
		taken = append(taken, ip)
	}
	for _, w := range windows {
		if w.address == "" {
			continue
		}
		bind, err := freeAddress(w.address, taken)
		if err == nil && admin.Socket == "" && admin.Port == 0 {
			err = errors.New("it leads to Envoy's admin interface, which therefore cannot be on port 0")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.setting, err)
		}
		taken = append(taken, bind)
		static.Listeners = append(static.Listeners, w.listener(bind))
	}
	if len(static.GetListeners()) > 0 {
		static.Clusters = append(static.Clusters, adminCluster(admin))
	}
	return nil
}

func freeAddress(text string, taken []netip.AddrPort) (netip.AddrPort, error) {
	address, err := netaddr.Parse(text)
	bind, isIP := address.IP()
	if err != nil || !isIP || bind.Port() == 0 {
		return bind, fmt.Errorf("%q is not an address to listen on: want IP:PORT", text)
	}
	for _, other := range taken {
		if merged.Overlap(bind, other) {
			return bind, fmt.Errorf("%s clashes with %s, where Envoy listens too", bind, other)
		}
	}
	return bind, nil
}

func adminCluster(admin netaddr.Address) *clusterv3.Cluster {
	target, _ := envoyAddress(admin.Dialable())
	if ip, _ := admin.IP(); ip.Addr() == netip.IPv6Unspecified() {
		// Envoy binds that address for IPv6 alone.
		target = envoyconf.IPAddress(netip.AddrPortFrom(netip.IPv6Loopback(), ip.Port()))
	}
	return &clusterv3.Cluster{
		Name:           adminClusterName,
		ConnectTimeout: durationpb.New(5 * time.Second),
		LoadAssignment: envoyconf.FixedAssignment(adminClusterName, target),
	}
}

func (w window) listener(bind netip.AddrPort) *listenerv3.Listener {
	host := &routev3.VirtualHost{Name: w.name, Domains: []string{"*"}}
	for _, p := range w.pages {
		host.Routes = append(host.Routes, p.route())
	}
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix:     "muster_" + w.name,
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}}},
		HttpFilters: []*hcmv3.HttpFilter{{
			Name:       "envoy.filters.http.router",
			ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&routerv3.Router{})},
		}},
	}
	return &listenerv3.Listener{
		Name:    "~" + w.name,
		Address: envoyconf.IPAddress(bind),
		// A scheduler would restart an overloaded proxy that failed its check, and cut every request.
		IgnoreGlobalConnLimit: true,
		BypassOverloadManager: true,
		FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{{
			Name:       "envoy.filters.network.http_connection_manager",
			ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: envoyconf.MustPack(manager)},
		}}}},
	}
}

// route matches the whole path and only reads: the admin interface has switches below /stats.
func (p page) route() *routev3.Route {
	reading := &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: "GET|HEAD"}}}
	return &routev3.Route{
		Match: &routev3.RouteMatch{
			PathSpecifier: &routev3.RouteMatch_Path{Path: p.path},
			Headers:       []*routev3.HeaderMatcher{{Name: ":method", HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: reading}}},
		},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: adminClusterName},
			PrefixRewrite:    p.adminPath,
		}},
	}
}
