package xds

import (
	"crypto/tls"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/certs"
)

// newMetrics registers the metrics of the cache, of the streams and of the transport's refusals.
func newMetrics(registerer prometheus.Registerer) (cache.Metrics, ads.Metrics, *prometheus.CounterVec) {
	factory := promauto.With(registerer)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	forCache := cache.Metrics{
		Encoded: counter("muster_xds_encoded_resources_total", "Resources that were built and encoded."),
		Planned: counter("muster_xds_fleet_plans_total", "Times that a fleet's listeners and routes were planned."),
		Wakeups: counter("muster_xds_wakeups_total", "Times that a stream was told of a change to something that it subscribes to."),
		Quarantined: gauge("muster_xds_quarantined_inputs",
			"Routes, patches, settings and clusters that are backed out because most of their proxies reject them."),
	}
	forStreams := ads.Metrics{
		Streams:    gauge("muster_xds_streams", "Open ADS streams."),
		Responses:  counters("muster_xds_responses_total", "Responses sent to proxies.", "type"),
		Rejections: counters("muster_xds_rejections_total", "Responses that a proxy rejected.", "type"),
		ChangeToACK: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "muster_xds_change_to_ack_seconds",
			Help:    "Time from the start of a change's translation until a proxy has acknowledged all of it.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}),
	}
	refusals := counters("muster_xds_refusals_total",
		"Streams and connections that were refused or cut off for want of a good credential, or at a limit.", "reason")
	return forCache, forStreams, refusals
}

var expiryMetric = prometheus.NewDesc("muster_certificate_expiry_seconds",
	"Time until the first certificate of a kind expires: a proxy's leaf, an authority's signer, a gateway's own, or the xDS server's.",
	[]string{"kind"}, nil)

// expiries collects expiryMetric. It reports only the kinds of certificate that are in use.
type expiries struct{ server *Server }

func (expiries) Describe(into chan<- *prometheus.Desc) { into <- expiryMetric }

func (e expiries) Collect(into chan<- prometheus.Metric) {
	state, gatewayCertificates := e.server.cache.Inputs()
	byKind := map[string][]time.Time{"leaf": e.server.leaves.Expiries()}
	for _, certificate := range certs.Parse(state.Trust(mesh.Consul).Active + "\n" + state.Trust(mesh.BuiltIn).Active) {
		byKind["authority"] = append(byKind["authority"], certificate.NotAfter)
	}
	for _, certificate := range gatewayCertificates {
		byKind["gateway"] = append(byKind["gateway"], certificate.NotAfter)
	}
	for _, own := range serverCertificates(e.server.tls) {
		if own.Leaf != nil {
			byKind["xds"] = append(byKind["xds"], own.Leaf.NotAfter)
		}
	}
	for kind, times := range byKind {
		if len(times) > 0 {
			left := time.Until(slices.MinFunc(times, time.Time.Compare))
			into <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, left.Seconds(), kind)
		}
	}
}

// serverCertificates returns those that a TLS configuration, which may be nil, has for a client that names no server.
func serverCertificates(settings *tls.Config) []tls.Certificate {
	if settings == nil {
		return nil
	}
	if settings.GetCertificate != nil {
		if own, err := settings.GetCertificate(&tls.ClientHelloInfo{}); err == nil && own != nil {
			return []tls.Certificate{*own}
		}
	}
	return settings.Certificates
}
