package reports

import (
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

// step numbers the spans of [traffic.Step] since 1970.
type step int32

const keptSteps = step(traffic.Retention / traffic.Step)

func stepOf(at time.Time) step { return step(at.UnixNano() / int64(traffic.Step)) } //nolint:gosec // It lasts for 2,000 years.

func (s step) start() time.Time { return time.Unix(0, int64(s)*int64(traffic.Step)) }

func (s step) isKeptAt(current step) bool { return current-s < keptSteps }

// series is the counts of one flow or instance over time. A server has tens of thousands, so each is packed.
type series struct {
	// lastRequest and lastError are in milliseconds since 1970, or 0.
	lastRequest, lastError int64
	// The next four are the counts of openStep, the newest that has any.
	openStep                          step
	requests, errors, connectFailures uint32
	latency                           [len(traffic.Histogram{})]uint32
	// past has the earlier steps, newest first. Each is the low byte of its number, and then its counts.
	past string
}

// add adds counts that were reported at a time.
func (s *series) add(c *traffic.Counts, now time.Time) {
	// If the clock has been set back, the open step goes on.
	if current := stepOf(now); current > s.openStep {
		s.advance(current)
	}
	addTo(&s.requests, c.Requests)
	addTo(&s.errors, c.Errors)
	addTo(&s.connectFailures, c.ConnectFailures)
	for i, n := range &c.Latency {
		if n > 0 {
			addTo(&s.latency[i], n)
		}
	}
	if c.Requests > 0 {
		s.lastRequest = now.UnixMilli()
	}
	if c.Errors > 0 {
		s.lastError = now.UnixMilli()
	}
}

func addTo(sum *uint32, n uint64) { *sum = uint32(min(uint64(*sum)+n, math.MaxUint32)) } //nolint:gosec // It is clamped.

func (s *series) open() traffic.Counts {
	c := traffic.Counts{Requests: uint64(s.requests), Errors: uint64(s.errors), ConnectFailures: uint64(s.connectFailures)}
	for i, n := range &s.latency {
		c.Latency[i] = uint64(n)
	}
	return c
}

// advance packs the open step, drops those that are too old, and opens another.
func (s *series) advance(to step) {
	next := series{lastRequest: s.lastRequest, lastError: s.lastError, openStep: to}
	if s.openStep.isKeptAt(to) {
		var counts traffic.Counts
		expired := s.past
		for expired != "" && s.stepAt(expired).isKeptAt(to) {
			expired = report.ConsumeCounts(expired[1:], &counts)
		}
		var buffer [64]byte
		counts = s.open()
		packed := report.AppendCounts(append(buffer[:0], byte(s.openStep)), &counts) //nolint:gosec // Only the low byte is kept.
		next.past = string(packed) + s.past[:len(s.past)-len(expired)]
	}
	*s = next
}

// stepAt returns the step that a part of the past begins with.
func (s *series) stepAt(past string) step {
	return s.openStep - step(byte(s.openStep)-past[0]) //nolint:gosec // Fewer than 256 are kept.
}

// span is the steps that a snapshot reads. History starts no later than the window does.
type span struct {
	window, history step
	withHistory     bool
}

// read returns the counts of a span. It appends any history to an empty buffer, which may be nil.
func (s *series) read(over span, buffer []traffic.Point) traffic.Series {
	read := traffic.Series{History: buffer}
	read.LastRequest, read.LastError = timeOf(s.lastRequest), timeOf(s.lastError)
	for at, counts, rest := s.openStep, s.open(), s.past; at >= over.history; {
		if at >= over.window {
			read.Counts.Add(counts)
		}
		if over.withHistory {
			read.History = append(read.History, traffic.Point{Start: at.start(), Counts: counts})
		}
		if rest == "" {
			break
		}
		at, rest = s.stepAt(rest), report.ConsumeCounts(rest[1:], &counts)
	}
	slices.Reverse(read.History)
	return read
}

func timeOf(milliseconds int64) (at time.Time) {
	if milliseconds != 0 {
		at = time.UnixMilli(milliseconds)
	}
	return at
}
