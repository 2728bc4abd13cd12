package inspect

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
)

func newGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	readyMetric    = newGauge("muster_ready", "1 once the server has a catalog to serve, else 0.")
	sourceUp       = newGauge("muster_source_up", "1 while the source has been read and can be read, else 0.", "source")
	sourceAge      = newGauge("muster_source_data_age_seconds", "Time since the catalog last confirmed the content that is in use.", "source")
	sourceHeld     = newGauge("muster_source_held_removals", "Instances, proxies and intentions whose removal is held back.", "source")
	sourceSize     = newGauge("muster_source_instances", "Instances that the source last reported.", "source")
	problemsMetric = newGauge("muster_problems", "Problems that muster status lists.", "source")
	severityMetric = newGauge("muster_problems_by_severity", "The same problems, as errors and warnings.", "severity")
	proxiesMetric  = newGauge("muster_proxies", "Connected proxies, by how far they have followed their configuration.", "state")
	restartsMetric = newGauge("muster_proxies_needing_restart", "Connected proxies with an edit that only a restart can apply.")
)

// Metrics returns the status as gauges. But for a certificate's names, no label takes its value from a registration or a proxy.
func (in *Inspector) Metrics() prometheus.Collector { return prometheus.CollectorFunc(in.collect) }

func (in *Inspector) collect(into chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		// A source whose name is not UTF-8 is left out, rather than fail the scrape.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			into <- metric
		}
	}
	setEach := func(desc *prometheus.Desc, byLabel map[string]float64) {
		for label, count := range byLabel {
			set(desc, count, label)
		}
	}
	status := in.status()
	set(readyMetric, oneIf(in.isReady()))

	bySource := map[string]float64{"acme": 0, "config": 0, "xds": 0, "other": 0}
	for _, source := range status.Sources {
		bySource[source.Name] = 0
		set(sourceUp, oneIf(source.Ready && source.Error == ""), source.Name)
		set(sourceHeld, float64(source.Held), source.Name)
		set(sourceSize, float64(source.Instances), source.Name)
		if !source.UpdatedAt.IsZero() {
			set(sourceAge, source.AgeSeconds, source.Name)
		}
	}

	bySeverity := map[string]float64{catalog.SeverityError.String(): 0, catalog.SeverityWarning.String(): 0}
	for _, problem := range status.Problems {
		if _, known := bySource[problem.Source]; !known {
			problem.Source = "other"
		}
		bySource[problem.Source]++
		bySeverity[problem.Severity.String()]++
	}
	setEach(problemsMetric, bySource)
	setEach(severityMetric, bySeverity)

	byState, restarts := map[string]float64{"synced": 0, "syncing": 0, "waiting": 0, "rejected": 0}, 0.0
	for _, proxy := range status.Proxies {
		byState[proxy.State]++
		restarts += oneIf(proxy.NeedsRestart)
	}
	setEach(proxiesMetric, byState)
	set(restartsMetric, restarts)
	collectOverrides(status, set)
	collectCertificates(status.Certificates, set)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
