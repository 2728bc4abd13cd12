package page

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// failure is the requests that failed in one place for one cause.
type failure struct {
	traffic.Failure
	ongoing bool
}

// clientCauses are those that any client can bring about, and that need not mean that something is broken.
var clientCauses = []traffic.Cause{
	traffic.NoRoute, traffic.Denied, traffic.Unauthenticated, traffic.RateLimited, traffic.BadRequest,
	traffic.MissingCertificate, traffic.ClientCertificate,
}

func failuresOf(window traffic.Snapshot) []failure {
	all := lists.Map(window.Failures, func(f traffic.Failure) failure { return failure{f, f.IsOngoing(window.At)} })
	// Those that go on are reported again and again, and go by their start, so that they keep their places.
	slices.SortStableFunc(all, func(a, b failure) int {
		if urgency := b.State().Tone.urgency() - a.State().Tone.urgency(); urgency != 0 || !a.ongoing {
			return urgency
		}
		return b.First.Compare(a.First)
	})
	return all
}

func (f failure) State() state {
	switch {
	case !f.ongoing:
		return state{Tone: idle, Label: "ended"}
	case slices.Contains(clientCauses, f.Cause):
		return state{Tone: warn, Label: "refused now"}
	}
	return state{Tone: bad, Label: "failing now"}
}

// Place says which proxies saw it.
func (f failure) Place() string {
	return "at " + kindName(f.Caller.Kind) + " " + f.Caller.Name + when(f.Inbound, ", inbound") + when(f.Route != "", ", on route "+f.Route)
}

// Requests describes the last few, each distinct one once.
func (f failure) Requests() (lines []string) {
	for _, s := range f.Samples {
		line := when(s.Method != "", s.Method+" ") + s.Host + s.Path + when(s.Status != 0, " → "+strconv.Itoa(s.Status))
		line += when(s.Peer != "", " from "+s.Peer) + when(s.Instance != "", " at "+s.Instance) + when(s.Detail != "", " ("+s.Detail+")")
		lines = lists.AppendNew(lines, line)
	}
	return lines
}

func (f failure) words() []string {
	return append([]string{f.Service, f.State().Label, f.Cause.Words(), string(f.Cause), f.Place(), f.Caller.Name, f.Route}, f.Requests()...)
}

// Failures returns a page of the failed requests. With a route in the query, they are those of that route of a gateway.
func (v *visit) Failures() listing[failure] {
	all := v.failures
	if name := v.Param("route"); name != "" {
		all = lists.Filter(all, func(f failure) bool { return f.Route == name && f.Caller.Name == v.Param("gateway") })
	}
	return filtered(v, all)
}

// refusals returns about how many requests a proxy refused in this way on their way out, within a snapshot's window.
func (f failure) refusals(window traffic.Snapshot) float64 {
	since := window.At.Add(-time.Duration(window.WindowSeconds * float64(time.Second)))
	recent := lists.Filter(f.Samples, func(s traffic.Sample) bool { return s.At.After(since) })
	switch {
	case f.Inbound || !slices.Contains(clientCauses, f.Cause) || f.Last.Before(since):
		return 0
	case !f.First.Before(since):
		return float64(f.Count)
	case len(recent) < len(f.Samples):
		return float64(len(recent))
	}
	return float64(f.Count) * f.Last.Sub(since).Seconds() / f.Last.Sub(f.First).Seconds()
}
