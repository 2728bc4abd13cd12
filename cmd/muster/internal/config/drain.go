package config

import (
	"encoding"
	"fmt"
	"time"
)

// With the time to exit, this fits in the 30 s that Nomad's max_kill_timeout allows by default.
const defaultDrainTime = 20 * time.Second

// DrainTime bounds the wait for a stopping proxy's requests and connections. Zero means no drain.
type DrainTime time.Duration

// UnmarshalText reads a duration with its unit.
func (d *DrainTime) UnmarshalText(text []byte) error {
	duration, err := time.ParseDuration(string(text))
	if err != nil || duration < 0 || duration > 24*time.Hour {
		return fmt.Errorf("%q is not a duration from 0s to 24h, such as 20s", text)
	}
	*d = DrainTime(duration)
	return nil
}

// DrainBound is the drain time, or its default.
func (e Envoy) DrainBound() time.Duration {
	if e.DrainTime == nil {
		return defaultDrainTime
	}
	return time.Duration(*e.DrainTime)
}

var drainSettings = []setting{
	{"drain-time", Bootstrap, one, "when told to stop, Envoy has up to `DURATION` to finish what it holds (default 20s)",
		parsed(func(c *Config) encoding.TextUnmarshaler {
			c.Envoy.DrainTime = new(DrainTime)
			return c.Envoy.DrainTime
		})},
}
