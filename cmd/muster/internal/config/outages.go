package config

import (
	"fmt"
	"time"
)

// NoStateDir turns saving off, where it stands in the place of a state folder.
const NoStateDir = "none"

// Outages is how the server gets through a catalog's bad times.
type Outages struct {
	StateDir   string
	SourceWait time.Duration
	HoldTime   time.Duration
}

// Outages gathers those settings, for a watcher: to it, 0 is the default and not "none".
func (c *Config) Outages() Outages {
	var o Outages
	if c.StateDir != NoStateDir {
		o.StateDir = c.StateDir
	}
	if c.SourceWait != nil {
		o.SourceWait = max(*c.SourceWait, time.Nanosecond)
	}
	if c.HoldTime != nil {
		if o.HoldTime = *c.HoldTime; o.HoldTime == 0 {
			o.HoldTime = -1
		}
	}
	return o
}

var outageSettings = []setting{
	{"state-dir", Listening, one, "save the last good catalog in `DIR`, or with none nowhere (default under ~/.local/state/muster)",
		text(func(c *Config) *string { return &c.StateDir })},
	{"source-wait", Listening, one, "at the start, wait this `DURATION` for a source that is down and has no saved state (default 10s)",
		optionalDuration(func(c *Config) **time.Duration { return &c.SourceWait })},
	{"hold-time", Listening, one, "hold back a mass removal, and keep instances out of sight, for this `DURATION`, or with 0 not at all (default 15m)",
		optionalDuration(func(c *Config) **time.Duration { return &c.HoldTime })},
}

func optionalDuration(field func(*Config) **time.Duration) applyFunc {
	return func(c *Config, values []string) error {
		duration, err := time.ParseDuration(values[0])
		if err != nil || duration < 0 {
			return fmt.Errorf("%q is not a duration with its unit, such as 30s", values[0])
		}
		*field(c) = &duration
		return nil
	}
}
