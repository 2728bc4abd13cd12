package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/netaddr"
)

const (
	prometheusKey = "envoy_prometheus_bind_addr"
	statsBindKey  = "envoy_stats_bind_addr"
	statsdKey     = "envoy_statsd_url"
	dogStatsdKey  = "envoy_dogstatsd_url"
	statsTagsKey  = "envoy_stats_tags"
	flushKey      = "envoy_stats_flush_interval"
)

// addStats applies a registration's keys for sinks, tags and the flush interval.
func addStats(config *bootstrapv3.Bootstrap, keys catalog.BootstrapKeys, hostIP string) (err error) {
	addSink := func(name string, sink envoyconf.Message) {
		typed := &metricsv3.StatsSink_TypedConfig{TypedConfig: envoyconf.MustPack(sink)}
		config.StatsSinks = append(config.StatsSinks, &metricsv3.StatsSink{Name: name, ConfigType: typed})
	}
	if keys.StatsdURL != "" {
		address, err := sinkAddress(keys.StatsdURL, hostIP)
		if err != nil {
			return fmt.Errorf("%s: %w", statsdKey, err)
		}
		addSink("envoy.stat_sinks.statsd", &metricsv3.StatsdSink{StatsdSpecifier: &metricsv3.StatsdSink_Address{Address: address}})
	}
	if keys.DogStatsdURL != "" {
		address, err := sinkAddress(keys.DogStatsdURL, hostIP)
		if err != nil {
			return fmt.Errorf("%s: %w", dogStatsdKey, err)
		}
		addSink("envoy.stat_sinks.dog_statsd", &metricsv3.DogStatsdSink{DogStatsdSpecifier: &metricsv3.DogStatsdSink_Address{Address: address}})
	}
	if config.StatsConfig, err = statsConfig(keys.StatsTags); err != nil {
		return fmt.Errorf("%s: %w", statsTagsKey, err)
	}
	if keys.StatsNames == catalog.ConsulStatsNames {
		config.StatsConfig = cmp.Or(config.GetStatsConfig(), &metricsv3.StatsConfig{})
		config.StatsConfig.StatsTags = append(config.StatsConfig.StatsTags, consulTags()...)
	}
	if keys.StatsFlushInterval != "" {
		interval, err := time.ParseDuration(keys.StatsFlushInterval)
		if err != nil || interval < time.Millisecond || interval >= 5*time.Minute {
			return fmt.Errorf("%s: %q is not a duration of at least 1ms and less than 5m", flushKey, keys.StatsFlushInterval)
		}
		config.StatsFlushInterval = durationpb.New(interval)
	}
	return nil
}

// sinkAddress parses a sink's URL. It takes no Unix socket and no variable but HOST_IP: whoever registers a service
// must not choose paths on the proxy's host, or read its environment.
func sinkAddress(url, hostIP string) (*corev3.Address, error) {
	const variable = "${HOST_IP}"
	if strings.Contains(url, variable) && hostIP == "" {
		return nil, errors.New("it needs the variable HOST_IP, which is not set")
	}
	text, isUDP := strings.CutPrefix(strings.ReplaceAll(url, variable, hostIP), "udp://")
	address, err := netaddr.Parse(text)
	target, isIP := address.IP()
	if !isUDP || err != nil || !isIP || target.Port() == 0 {
		return nil, fmt.Errorf("%q is not udp://IP:PORT", url)
	}
	if ip := target.Addr().WithZone(""); netaddr.IsLinkLocalOrMetadata(ip) || ip.IsMulticast() || ip.IsUnspecified() {
		return nil, fmt.Errorf("%s is a link-local, metadata, multicast or unspecified address", ip)
	}
	return envoyconf.IPAddress(target), nil
}

var tagName = regexp.MustCompile(`^[a-z_][a-z0-9_./-]*$`)

// statsConfig turns NAME=VALUE into fixed tags. As in Consul, names are put in lower case, and one with no value has
// the value 1.
func statsConfig(tags []string) (*metricsv3.StatsConfig, error) {
	if len(tags) == 0 {
		return nil, nil
	}
	config := &metricsv3.StatsConfig{}
	for _, tag := range tags {
		name, value, hasValue := strings.Cut(tag, "=")
		name = strings.ToLower(name)
		if !hasValue {
			value = "1"
		}
		switch {
		case !tagName.MatchString(name) || value == "" || strings.ContainsFunc(value, unicode.IsControl):
			return nil, fmt.Errorf("%q is not NAME or NAME=VALUE", tag)
		case strings.HasPrefix(name, "envoy.") || name == upstreamTag.GetTagName():
			return nil, fmt.Errorf("%q has a name like those of Envoy's own tags", tag)
		case slices.ContainsFunc(config.GetStatsTags(), func(t *metricsv3.TagSpecifier) bool { return t.GetTagName() == name }):
			return nil, fmt.Errorf("%q is there twice", name)
		}
		fixed := &metricsv3.TagSpecifier{TagName: name, TagValue: &metricsv3.TagSpecifier_FixedValue{FixedValue: value}}
		config.StatsTags = append(config.StatsTags, fixed)
	}
	return config, nil
}
