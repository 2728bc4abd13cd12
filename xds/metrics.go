package xds

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
)

func newMetrics(registerer prometheus.Registerer) (cache.Metrics, ads.Metrics, *prometheus.CounterVec) {
	factory, byType := promauto.With(registerer), []string{"type"}
	forCache := cache.Metrics{
		Encoded: factory.NewCounter(prometheus.CounterOpts{
			Name: "muster_xds_encoded_resources_total",
			Help: "Resources that were built and encoded.",
		}),
		Planned: factory.NewCounter(prometheus.CounterOpts{
			Name: "muster_xds_fleet_plans_total",
			Help: "Times that a fleet's listeners and routes were planned.",
		}),
		Wakeups: factory.NewCounter(prometheus.CounterOpts{
			Name: "muster_xds_wakeups_total",
			Help: "Times that a stream was told of a change to something that it subscribes to.",
		}),
		Quarantined: factory.NewGauge(prometheus.GaugeOpts{
			Name: "muster_xds_quarantined_inputs",
			Help: "Routes, patches, settings and clusters that are backed out because most of their proxies reject them.",
		}),
	}
	forStreams := ads.Metrics{
		Streams: factory.NewGauge(prometheus.GaugeOpts{
			Name: "muster_xds_streams",
			Help: "Open ADS streams.",
		}),
		Responses: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "muster_xds_responses_total",
			Help: "Responses sent to proxies.",
		}, byType),
		Rejections: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "muster_xds_rejections_total",
			Help: "Responses that a proxy rejected.",
		}, byType),
		ChangeToACK: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "muster_xds_change_to_ack_seconds",
			Help:    "Time from the start of a change's translation until a proxy has acknowledged all of it.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}),
	}
	refusals := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "muster_xds_refusals_total",
		Help: "Streams and connections that were refused or cut off for want of a good credential, or at a limit.",
	}, []string{"reason"})
	return forCache, forStreams, refusals
}
