package pipeline

import (
	"context"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/statefile"
)

func credentialsIn(stateDir string) statefile.File[auth.Memory] {
	return statefile.File[auth.Memory]{Path: filepath.Join(stateDir, "credentials.state"), Version: 1}
}

// recall comes before the first client.
func (d *door) recall() {
	if d.guard == nil || d.running.StateDir == "" {
		return
	}
	if memory := d.keeper.Load(); memory != nil {
		d.guard.Recall(memory)
	}
}

func (d *door) keepMemory(ctx context.Context) {
	if d.running.StateDir != "" {
		d.keeper.Run(ctx, d.guard.Memory)
	}
}

// Release lets through what is held back.
func (p *Pipeline) Release() admin.Released {
	released := admin.Released{Released: append([]string{}, p.watcher.Release()...)}
	p.logger.Info("release asked for", zap.Strings("released", released.Released))
	return released
}

func sourceMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("muster_source_"+name, help, []string{"source"}, nil)
}

var (
	sourceUp   = sourceMetric("up", "1 while the source has been read and can be read, else 0.")
	sourceAge  = sourceMetric("data_age_seconds", "Time since the catalog last confirmed the content that is in use.")
	sourceHeld = sourceMetric("held_removals", "Instances, proxies and intentions whose removal is held back.")
)

type sourceMetrics struct{ watcher *watch.Watcher }

func (sourceMetrics) Describe(into chan<- *prometheus.Desc) {
	into <- sourceUp
	into <- sourceAge
	into <- sourceHeld
}

func (m sourceMetrics) Collect(into chan<- prometheus.Metric) {
	for _, source := range m.watcher.Sources() {
		gauge := func(desc *prometheus.Desc, value float64) {
			if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, source.Name); err == nil {
				into <- metric
			}
		}
		up := 0.0
		if source.Ready && source.Error == "" {
			up = 1
		}
		gauge(sourceUp, up)
		gauge(sourceHeld, float64(source.Held))
		if !source.UpdatedAt.IsZero() {
			gauge(sourceAge, source.AgeSeconds)
		}
	}
}
