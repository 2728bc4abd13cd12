package bootstrap

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/muster/muster/internal/text/choice"
)

// LogLevel is one of Envoy's log levels.
type LogLevel string

// UnmarshalText reads a level's name in any case.
func (l *LogLevel) UnmarshalText(text []byte) error {
	return choice.Parse(l, text, "an Envoy log level", "trace", "debug", "info", "warn", "warning", "error", "critical", "off")
}

// canonical gives the two spellings of one level the same name.
func (l LogLevel) canonical() LogLevel {
	if l == "warning" {
		return "warn"
	}
	return l
}

// Launch is how Envoy is started.
type Launch struct {
	// Image is the container image, for whoever starts Envoy from one.
	Image string `json:"image,omitempty"`
	// Concurrency is the number of worker threads. The default is 1, where Envoy's is one per core.
	Concurrency uint16 `json:"concurrency,omitempty"`
	// LogLevel defaults to info.
	LogLevel LogLevel `json:"log_level,omitempty"`
}

// Args returns Envoy's arguments. Envoy refuses an option that is given twice, so one in extra
// takes the place of ours.
func (l Launch) Args(bootstrapPath string, extra []string) []string {
	given := func(options ...string) bool {
		return slices.ContainsFunc(extra, func(arg string) bool { return slices.Contains(options, arg) })
	}
	args := []string{"--config-path", bootstrapPath}
	if !given("--concurrency") {
		args = append(args, "--concurrency", strconv.Itoa(int(cmp.Or(l.Concurrency, 1))))
	}
	if !given("--log-level", "-l") {
		args = append(args, "--log-level", string(cmp.Or(l.LogLevel, "info")))
	}
	// Hot restart's shared memory would let only one Envoy run on a host.
	if !given("--disable-hot-restart", "--base-id", "--use-dynamic-base-id", "--restart-epoch") {
		args = append(args, "--disable-hot-restart")
	}
	return append(args, extra...)
}
