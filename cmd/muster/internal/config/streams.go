package config

import (
	"fmt"
	"strconv"
	"time"
)

var streamSettings = []setting{
	{"max-streams", Listening, one, "serve at most `N` streams at once (default 50000)",
		streamCount(func(c *Config) *uint32 { return &c.Streams.MaxStreams })},
	{"stream-rate", Listening, one, "admit at most `N` new streams a second (default 2000)",
		streamCount(func(c *Config) *uint32 { return &c.Streams.Rate })},
	{"max-stream-age", Listening, one, "end each stream after half to all of `DURATION`, so that replicas even out (default 1h)",
		streamTime(func(c *Config) *time.Duration { return &c.Streams.MaxAge })},
	{"shutdown-time", Listening, one, "when stopping, shed the streams within `DURATION` (default 10s)",
		streamTime(func(c *Config) *time.Duration { return &c.Streams.ShutdownTime })},
}

func streamCount(field func(*Config) *uint32) applyFunc {
	return func(c *Config, values []string) error {
		number, err := strconv.ParseUint(values[0], 10, 32)
		if err != nil || number == 0 {
			return fmt.Errorf("%q is not a whole number above 0", values[0])
		}
		*field(c) = uint32(number)
		return nil
	}
}

func streamTime(field func(*Config) *time.Duration) applyFunc {
	return func(c *Config, values []string) (err error) {
		if *field(c), err = time.ParseDuration(values[0]); err != nil || *field(c) <= 0 {
			return fmt.Errorf("%q is not a duration above 0 with its unit, such as 30s", values[0])
		}
		return nil
	}
}
