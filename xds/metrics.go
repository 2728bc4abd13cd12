package xds

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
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
