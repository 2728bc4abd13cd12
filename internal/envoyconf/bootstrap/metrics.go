package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/netaddr"
)

// upstreamTag labels a cluster's statistics with the service that it leads to, which is the cluster's name up to the first tilde. Its outer
// group is what Envoy cuts from a statistic's name, as it does for the cluster's own tag, and the inner one is the value.
var upstreamTag = &metricsv3.TagSpecifier{
	TagName: "muster.upstream", TagValue: &metricsv3.TagSpecifier_Regex{Regex: `^cluster\.(([^.~]+)[^.]*\.)`},
}

// routeStats matches the statistics of routes.
var routeStats = &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: "vhost."}}

// addMetrics has a proxy with a metrics address label its statistics. A gateway without one keeps none for its routes, since
// they would nearly double the work of each change to a route table.
func addMetrics(config *bootstrapv3.Bootstrap, options Options) error {
	if _, err := options.metricsTarget(); err != nil {
		return err
	}
	stats := cmp.Or(config.GetStatsConfig(), &metricsv3.StatsConfig{})
	switch {
	case options.MetricsAddress != "":
		stats.StatsTags = append(stats.StatsTags, upstreamTag)
	case options.Identity.Gateway != "":
		excluded := &matcherv3.ListStringMatcher{Patterns: []*matcherv3.StringMatcher{routeStats}}
		stats.StatsMatcher = &metricsv3.StatsMatcher{StatsMatcher: &metricsv3.StatsMatcher_ExclusionList{ExclusionList: excluded}}
	default:
		return nil
	}
	config.StatsConfig = stats
	return nil
}

// metricsTarget returns where Prometheus can scrape the proxy, or the zero value. Its IP may be unspecified.
func (o Options) metricsTarget() (netip.AddrPort, error) {
	listening := cmp.Or(o.MetricsAddress, o.Catalog.keys().PrometheusBindAddress)
	if o.MetricsAdvertised != "" && listening == "" {
		return netip.AddrPort{}, errors.New("an advertised address for metrics needs a metrics address to listen on")
	}
	if listening == "" {
		return netip.AddrPort{}, nil
	}
	text := cmp.Or(o.MetricsAdvertised, listening)
	address, _ := netaddr.Parse(text) // What does not parse is no IP.
	target, isIP := address.IP()
	if o.MetricsAdvertised != "" && (!isIP || target.Port() == 0) {
		return target, fmt.Errorf("advertised address for metrics: %q is not IP:PORT or :PORT", text)
	}
	return target, nil
}

// RegisteredMetricsTarget returns where a proxy with these keys listens for Prometheus, or the zero value.
func RegisteredMetricsTarget(keys catalog.BootstrapKeys) netip.AddrPort {
	target, _ := Options{Catalog: Catalog{Keys: &keys}}.metricsTarget() // Only an advertised address gives an error.
	return target
}
