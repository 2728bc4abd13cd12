package bootstrap

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/netaddr"
)

const adminClusterName = "~admin"

// defaultAdminAddress is a socket in /tmp that differs between any two proxies of a host.
func defaultAdminAddress(identity catalog.ProxyIdentity) string {
	names := []string{identity.ID, identity.SidecarFor, identity.Gateway, identity.Node + identity.Allocation}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", names))
	return fmt.Sprintf("unix:///tmp/muster-envoy-%x.sock", digest[:8])
}

// addAdmin adds the admin interface, and the listeners that show its pages. Only Envoy's user can open a socket in the
// file system.
func addAdmin(config *bootstrapv3.Bootstrap, options Options) error {
	parsed, err := netaddr.Parse(cmp.Or(options.AdminAddress, defaultAdminAddress(options.Identity)))
	if err != nil {
		return fmt.Errorf("admin address: %w", err)
	}
	address, fixed := envoyAddress(parsed)
	if !fixed {
		return fmt.Errorf("admin address %q: Envoy binds only an IP or a Unix socket", parsed)
	}
	if pipe := address.GetPipe(); pipe != nil && !strings.HasPrefix(pipe.GetPath(), "@") {
		pipe.Mode = 0o600
	}
	config.Admin = &bootstrapv3.Admin{Address: address, IgnoreGlobalConnLimit: true}
	return addAdminListeners(config, parsed, options)
}

// adminListener is a listener that shows a few pages of the admin interface, and nothing else of it.
type adminListener struct {
	name string
	// setting is what errors call the address.
	setting, address string
	pages            []adminPage
}

// adminPage is a path of an [adminListener], and the path of the admin interface that it leads to.
type adminPage struct{ path, adminPath string }

// addAdminListeners adds the listeners for readiness and statistics that have an address.
func addAdminListeners(config *bootstrapv3.Bootstrap, admin netaddr.Address, options Options) error {
	keys := options.Catalog.keys()
	listeners := []adminListener{
		{"ready", "readiness address", options.ReadyAddress, []adminPage{{"/ready", "/ready"}}},
		{"metrics", "metrics address", options.MetricsAddress, []adminPage{{"/metrics", "/stats/prometheus"}}},
		{"prometheus", prometheusKey, keys.PrometheusBindAddress, []adminPage{{"/metrics", "/stats/prometheus"}}},
		{"stats", statsBindKey, keys.StatsBindAddress, []adminPage{{"/stats", "/stats"}, {"/stats/prometheus", "/stats/prometheus"}}},
	}
	static := config.GetStaticResources()
	var taken []netip.AddrPort
	if ip, ok := admin.IP(); ok {
		taken = append(taken, ip)
	}
	for _, l := range listeners {
		if l.address == "" {
			continue
		}
		bind, err := freeAddress(l.address, taken)
		if err == nil && admin.Socket == "" && admin.Port == 0 {
			err = errors.New("it leads to Envoy's admin interface, which therefore cannot be on port 0")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", l.setting, err)
		}
		taken = append(taken, bind)
		static.Listeners = append(static.Listeners, l.build(bind))
	}
	if len(static.GetListeners()) > 0 {
		target, _ := envoyAddress(admin.DialableOnEnvoy())
		static.Clusters = append(static.Clusters, &clusterv3.Cluster{
			Name:           adminClusterName,
			ConnectTimeout: durationpb.New(5 * time.Second),
			LoadAssignment: envoyconf.FixedAssignment(adminClusterName, target),
		})
	}
	return nil
}

// freeAddress parses an address to listen on, and refuses one that overlaps any that is taken.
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

func (l adminListener) build(bind netip.AddrPort) *listenerv3.Listener {
	host := &routev3.VirtualHost{Name: l.name, Domains: []string{"*"}}
	for _, p := range l.pages {
		host.Routes = append(host.Routes, p.route())
	}
	routes := &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}}
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix:     "muster_" + l.name,
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: routes},
		HttpFilters:    []*hcmv3.HttpFilter{envoyconf.Enabled("envoy.filters.http.router", &routerv3.Router{})},
	}
	return &listenerv3.Listener{
		Name:    "~" + l.name,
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

// route builds the page's route. It matches the whole path and only reads, since the admin interface has switches
// below /stats.
func (p adminPage) route() *routev3.Route {
	reading := &routev3.HeaderMatcher_StringMatch{StringMatch: envoyconf.Matching("GET|HEAD")}
	return &routev3.Route{
		Match: &routev3.RouteMatch{
			PathSpecifier: &routev3.RouteMatch_Path{Path: p.path},
			Headers:       []*routev3.HeaderMatcher{{Name: ":method", HeaderMatchSpecifier: reading}},
		},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: adminClusterName},
			PrefixRewrite:    p.adminPath,
		}},
	}
}
