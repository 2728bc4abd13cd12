package docker

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

const (
	// defaultStopTimeout is how long an engine waits for a container to end before it kills it.
	defaultStopTimeout = 10 * time.Second
	// stopMargin is added to that before a container that goes on running is taken to have ignored the signal.
	stopMargin = time.Minute
)

// signalNumbers are Linux's, whatever system Muster runs on: an engine's events give a signal by its number.
var signalNumbers = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ABRT": 6, "KILL": 9, "USR1": 10, "USR2": 12, "ALRM": 14, "TERM": 15, "WINCH": 28, "PWR": 30, "RTMIN": 34,
}

// signalNumber reads a signal such as 15, SIGTERM or SIGRTMIN+3. It returns 0 for one that it does not know.
func signalNumber(text string) int {
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	name, offset, _ := strings.Cut(strings.TrimPrefix(strings.ToUpper(text), "SIG"), "+")
	added, _ := strconv.Atoi(offset) // Most have none.
	return signalNumbers[name] + added
}

// isStoppedBy reports whether a signal is meant to end the container. Others, such as SIGHUP, often ask for a reload.
func (c *wireContainer) isStoppedBy(signal string) bool {
	switch signalNumber(signal) {
	case 0:
		return false
	case signalNumbers["TERM"], signalNumbers["KILL"], signalNumber(cmp.Or(c.Config.StopSignal, "TERM")):
		return true
	}
	return false
}

// stopSignal records that a container has been told to stop. An inspection does not show that.
type stopSignal struct {
	// sent is by the engine's clock, as the container's start is.
	sent time.Time
	// expires is by Muster's clock. It is zero if the container may take any time to stop.
	expires time.Time
}

func newStopSignal(c *wireContainer, sent time.Time) stopSignal {
	timeout := defaultStopTimeout
	if seconds := c.Config.StopTimeout; seconds != nil && *seconds < 0 {
		return stopSignal{sent: sent}
	} else if seconds != nil {
		timeout = time.Duration(*seconds) * time.Second
	}
	return stopSignal{sent: sent, expires: time.Now().Add(timeout + stopMargin)}
}

// holdsFor reports whether the container, which may be nil, is still stopping: it has neither started again nor long
// outlived the signal.
func (s stopSignal) holdsFor(c *wireContainer) bool {
	return c != nil && s.sent.After(c.State.StartedAt) && (s.expires.IsZero() || time.Now().Before(s.expires))
}
