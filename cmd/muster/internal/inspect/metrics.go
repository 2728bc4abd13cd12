package inspect

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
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

// Metrics returns the status as gauges. No label takes its value from a registration or a proxy.
func (in *Inspector) Metrics() prometheus.Collector { return prometheus.CollectorFunc(in.collect) }

func (in *Inspector) collect(into chan<- prometheus.Metric) {
	status, g := in.status(), gauges(into)
	g.set(readyMetric, oneIf(in.isReady()))
	g.sources(status.Sources)
	g.problems(status.Problems, status.Sources)
	g.severities(status.Problems)
	g.proxies(status.Proxies)
}

// gauges sends the values of one scrape.
type gauges chan<- prometheus.Metric

// set sends one value. It leaves out a source whose name is not UTF-8, rather than fail the scrape.
func (g gauges) set(desc *prometheus.Desc, value float64, labels ...string) {
	if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
		g <- metric
	}
}

func (g gauges) sources(sources []watch.SourceStatus) {
	for _, source := range sources {
		g.set(sourceUp, oneIf(source.Ready && source.Error == ""), source.Name)
		g.set(sourceHeld, float64(source.Held), source.Name)
		g.set(sourceSize, float64(source.Instances), source.Name)
		if !source.UpdatedAt.IsZero() {
			g.set(sourceAge, source.AgeSeconds, source.Name)
		}
	}
}

func (g gauges) problems(problems []catalog.Problem, sources []watch.SourceStatus) {
	counts := map[string]float64{"config": 0, "xds": 0, "other": 0}
	for _, source := range sources {
		counts[source.Name] = 0
	}
	for _, problem := range problems {
		if _, known := counts[problem.Source]; !known {
			problem.Source = "other"
		}
		counts[problem.Source]++
	}
	for source, count := range counts {
		g.set(problemsMetric, count, source)
	}
}

func (g gauges) severities(problems []catalog.Problem) {
	counts := map[catalog.Severity]float64{catalog.SeverityError: 0, catalog.SeverityWarning: 0}
	for _, problem := range problems {
		counts[problem.Severity]++
	}
	for severity, count := range counts {
		g.set(severityMetric, count, severity.String())
	}
}

func (g gauges) proxies(proxies []admin.Proxy) {
	counts, restarts := map[string]float64{"synced": 0, "syncing": 0, "waiting": 0, "rejected": 0}, 0.0
	for _, proxy := range proxies {
		counts[proxy.State]++
		restarts += oneIf(proxy.NeedsRestart)
	}
	for state, count := range counts {
		g.set(proxiesMetric, count, state)
	}
	g.set(restartsMetric, restarts)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
