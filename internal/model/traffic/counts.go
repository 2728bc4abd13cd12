package traffic

import (
	"slices"
	"time"
)

// Counts are the requests of some span of time. A TCP connection counts as one request.
type Counts struct {
	Requests uint64 `json:"requests"`
	// Errors are those of the requests that got a 5xx or its like in gRPC, timed out, were cut off or could not connect.
	// A 4xx is not an error.
	Errors uint64 `json:"errors"`
	// ConnectFailures are those of the errors in which no connection to an instance could be made.
	ConnectFailures uint64 `json:"connect_failures,omitempty"`
	// Latency is the time until the response began. It has only the HTTP requests of proxies at the level [Full].
	Latency Histogram `json:"latency,omitzero"`
}

// Add adds other counts.
func (c *Counts) Add(other Counts) {
	c.Requests += other.Requests
	c.Errors += other.Errors
	c.ConnectFailures += other.ConnectFailures
	for i, n := range other.Latency {
		c.Latency[i] += n
	}
}

// ErrorRate returns the share of the requests that were errors, from 0 to 1. It is 0 if there were none.
func (c Counts) ErrorRate() float64 {
	// A request may be counted in one step, and its error in the next.
	return float64(c.Errors) / float64(max(c.Requests, c.Errors, 1))
}

// bounds are the upper ends of a histogram's buckets. Proxies and replicas of different releases must agree on them.
var bounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram counts durations in fixed buckets, from 0.5 ms to 30 s. The last bucket has all that are longer.
type Histogram [len(bounds) + 1]uint64

// Observe counts a duration n times.
func (h *Histogram) Observe(d time.Duration, n uint64) {
	bucket, _ := slices.BinarySearch(bounds[:], d)
	h[bucket] += n
}

// Count returns how many durations there are.
func (h Histogram) Count() (total uint64) {
	for _, n := range h {
		total += n
	}
	return total
}

// Quantile estimates the duration that a share q, from 0 to 1, does not exceed. It is at most 30 s, and unknown for an empty
// histogram.
func (h Histogram) Quantile(q float64) (_ time.Duration, known bool) {
	total := h.Count()
	if total == 0 {
		return 0, false
	}
	rank, lower := q*float64(total), time.Duration(0)
	for i, upper := range bounds {
		n := float64(h[i])
		if n > 0 && rank <= n {
			return lower + time.Duration(float64(upper-lower)*rank/n), true
		}
		rank, lower = rank-n, upper
	}
	return lower, true
}

// Series is the counts of a snapshot's window, with their history if that was asked for.
type Series struct {
	Counts
	// LastRequest and LastError are when the last of each was reported, even if that was before the window.
	LastRequest time.Time `json:"last_request,omitzero"`
	LastError   time.Time `json:"last_error,omitzero"`
	// History has the steps in which there were requests, oldest first. The newest may not be over yet.
	History []Point `json:"history,omitempty"`
}

// Point is the counts of one [Step].
type Point struct {
	Start time.Time `json:"start"`
	Counts
}

// Add adds another series. It changes no history that s shares with others.
func (s *Series) Add(other Series) {
	s.Counts.Add(other.Counts)
	s.LastRequest, s.LastError = later(s.LastRequest, other.LastRequest), later(s.LastError, other.LastError)
	if len(other.History) == 0 {
		return
	}
	a, b := s.History, other.History
	s.History = make([]Point, 0, max(len(a), len(b)))
	for len(a) > 0 && len(b) > 0 {
		switch a[0].Start.Compare(b[0].Start) {
		case -1:
			s.History, a = append(s.History, a[0]), a[1:]
		case 1:
			s.History, b = append(s.History, b[0]), b[1:]
		default:
			sum := a[0]
			sum.Add(b[0].Counts)
			s.History, a, b = append(s.History, sum), a[1:], b[1:]
		}
	}
	s.History = append(append(s.History, a...), b...)
}

// Points returns the history with a point for every step of the [Retention] up to a time, as a chart needs it. The last is
// the step that the time is in.
func (s Series) Points(until time.Time) []Point {
	points := make([]Point, Retention/Step)
	first := until.Truncate(Step).Add(Step - Retention)
	for i := range points {
		points[i].Start = first.Add(time.Duration(i) * Step)
	}
	for _, p := range s.History {
		if i := int(p.Start.Sub(first) / Step); i >= 0 && i < len(points) {
			points[i].Counts = p.Counts
		}
	}
	return points
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
