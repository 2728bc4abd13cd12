// Package pacing is how fast a server takes streams on, how long it keeps them, and how it lets them go.
package pacing

import (
	"cmp"
	"time"
)

// Settings that are zero have their defaults.
type Settings struct {
	// MaxStreams are open at once.
	MaxStreams uint32 `yaml:"max" flag:"max-streams,positive" help:"serve at most <N> streams at once (default 50000)"`
	// Rate is how many are admitted in a second, and how many at once after a quiet second.
	Rate uint32 `yaml:"rate" flag:"stream-rate,positive" help:"admit at most <N> new streams a second (default 2000)"`
	// MaxAge ends each stream at a random age between half of it and all of it.
	MaxAge time.Duration `yaml:"max_age" flag:"max-stream-age,positive" help:"end each stream after half to all of <DURATION>, so that replicas even out (default 1h)"`
	// ShutdownTime bounds the shedding of streams when the server stops.
	ShutdownTime time.Duration `yaml:"shutdown_time" flag:"shutdown-time,positive" help:"when stopping, shed the streams within <DURATION> (default 10s)"`
}

// WithDefaults fills in what is zero.
func (s Settings) WithDefaults() Settings {
	return Settings{
		MaxStreams:   cmp.Or(s.MaxStreams, 50_000),
		Rate:         cmp.Or(s.Rate, 2000),
		MaxAge:       cmp.Or(s.MaxAge, time.Hour),
		ShutdownTime: cmp.Or(s.ShutdownTime, 10*time.Second),
	}
}
