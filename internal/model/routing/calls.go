package routing

import (
	"fmt"
	"strings"
	"time"
)

// CallPolicy is how a service asks to be called by the sidecars of other services. The zero value is their defaults.
type CallPolicy struct {
	// Steps are a [Timeout], a [Retry], both or neither. They apply only to HTTP.
	Steps          []Step
	ConnectTimeout time.Duration
	Ejection       Ejection
}

// IsZero reports whether the policy asks for nothing.
func (p CallPolicy) IsZero() bool {
	return len(p.Steps) == 0 && p.ConnectTimeout == 0 && p.Ejection == Ejection{}
}

// String describes the policy for people.
func (p CallPolicy) String() string {
	var parts []string
	add := func(applies bool, format string, value any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	for _, timeout := range StepsOf[Timeout](p.Steps) {
		add(timeout.Request != 0, "timeout %s", timeout.Request)
		add(timeout.Idle != 0, "idle timeout %s", timeout.Idle)
	}
	for _, retry := range StepsOf[Retry](p.Steps) {
		add(true, "%d attempts", retry.Attempts)
	}
	add(p.ConnectTimeout != 0, "connect timeout %s", p.ConnectTimeout)
	add(p.Ejection.Consecutive != 0, "ejection after %d failures", p.Ejection.Consecutive)
	add(p.Ejection.Percent != 0, "ejection at %d%% of failures", p.Ejection.Percent)
	if parts == nil {
		return "the defaults"
	}
	return strings.Join(parts, ", ")
}
