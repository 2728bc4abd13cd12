// Package pacing is how fast a server takes streams on, how long it keeps them, and how it lets them go.
package pacing

import (
	"cmp"
	"time"
)

// Settings that are zero have their defaults.
type Settings struct {
	// MaxStreams are open at once.
	MaxStreams uint32 `yaml:"max"`
	// Rate is how many are admitted in a second, and how many at once after a quiet second.
	Rate uint32 `yaml:"rate"`
	// MaxAge ends each stream at a random age between half of it and all of it.
	MaxAge time.Duration `yaml:"max_age"`
	// ShutdownTime bounds the shedding of streams when the server stops.
	ShutdownTime time.Duration `yaml:"shutdown_time"`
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
