package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// maxFailedRequests is how many an answer lists in one place.
const maxFailedRequests = 5

// FailedRequest is a request or a connection that a proxy has reported. It has no query and no credentials.
type FailedRequest struct {
	At time.Time `json:"at"`
	// From is the fleet or the service that sent it, if that is known, and Service where it was to go.
	From    string `json:"from,omitempty"`
	Route   string `json:"route,omitempty"`
	Service string `json:"service,omitempty"`
	Method  string `json:"method,omitempty"`
	Host    string `json:"host,omitempty"`
	Path    string `json:"path,omitempty"`
	// Status is 0 where there was no HTTP response.
	Status int `json:"status,omitempty"`
	// Instance is the address that was tried last.
	Instance string        `json:"instance,omitempty"`
	Cause    traffic.Cause `json:"cause"`
	Reason   string        `json:"reason"`
	// Ongoing says that requests still fail in this way.
	Ongoing bool `json:"ongoing"`
}

// FailedRequests lists the last requests of the failures that match, the newest first.
func (r *Reports) FailedRequests(limit int, matches func(traffic.Failure) bool) []FailedRequest {
	return r.failedRequests(limit, func(f traffic.Failure, _ traffic.Sample) bool { return matches(f) })
}

func (r *Reports) failedRequests(limit int, matches func(traffic.Failure, traffic.Sample) bool) (all []FailedRequest) {
	for _, f := range r.Window.Failures {
		for _, s := range f.Samples {
			if !matches(f, s) {
				continue
			}
			request := FailedRequest{
				At: s.At, From: f.Caller.Name, Route: f.Route, Service: f.Service, Method: s.Method, Host: s.Host, Path: s.Path,
				Status: s.Status, Instance: s.Instance, Cause: f.Cause, Reason: wordsOf(f, s), Ongoing: f.IsOngoing(r.Window.At),
			}
			if f.Inbound {
				request.From = s.Peer
			}
			all = append(all, request)
		}
	}
	slices.SortStableFunc(all, func(a, b FailedRequest) int { return b.At.Compare(a.At) })
	return all[:min(len(all), limit)]
}

// wordsOf says in a clause why a request failed.
func wordsOf(f traffic.Failure, s traffic.Sample) string {
	words := f.Cause.Words()
	if f.Cause == traffic.UpstreamError && s.Status >= 500 {
		words = fmt.Sprintf("the instance answered %d", s.Status)
	}
	if f.Inbound && isOfInstance(f.Cause) {
		return "behind its sidecar, " + words
	}
	return words
}

// isOfInstance reports whether a cause lies with an instance, or with the way to it.
func isOfInstance(c traffic.Cause) bool {
	return c.IsConnectFailure() || c == traffic.Timeout || c == traffic.Reset || c == traffic.UpstreamError
}

// isRefusal reports whether a cause lies with the client, so that other requests may well succeed.
func isRefusal(c traffic.Cause) bool {
	return slices.Contains([]traffic.Cause{
		traffic.NoRoute, traffic.Denied, traffic.Unauthenticated, traffic.RateLimited, traffic.BadRequest,
		traffic.MissingCertificate, traffic.ClientCertificate,
	}, c)
}

// failureCause is why requests fail. The zero value is that no proxy has said.
type failureCause struct {
	traffic.Cause
	words string
}

func (c failureCause) suffix() string {
	if c.words == "" {
		return ""
	}
	return ": " + c.words
}

// whyFailing finds why the requests to some addresses fail. A failure keeps few samples, so where none has one of those addresses
// it goes by the service's other instances.
func (r *Reports) whyFailing(services, addresses []string, counts traffic.Counts) failureCause {
	failures := lists.Filter(lists.FlatMap(services, func(name string) []traffic.Failure { return r.failures[name] }), func(f traffic.Failure) bool {
		return isOfInstance(f.Cause) && len(f.Samples) > 0
	})
	isThere := func(s traffic.Sample) bool { return slices.Contains(addresses, s.Instance) }
	cannotConnect := 2*counts.ConnectFailures > counts.Errors
	own := lists.Filter(failures, func(f traffic.Failure) bool { return !f.Inbound && slices.ContainsFunc(f.Samples, isThere) })
	if len(own) == 0 {
		own = lists.Filter(failures, func(f traffic.Failure) bool { return !f.Inbound && f.Cause.IsConnectFailure() == cannotConnect })
	}
	switch {
	case len(own) == 0 && cannotConnect:
		return failureCause{traffic.ConnectFailed, "connections to it fail"}
	case len(own) == 0:
		return failureCause{}
	}
	f := own[0]
	// A caller sees only the answer of the instance's sidecar, which knows better.
	if behind := lists.Find(failures, func(other traffic.Failure) bool {
		return other.Inbound && other.Cause != traffic.UpstreamError && other.IsOngoing(f.Last)
	}); behind.Inbound && !f.Cause.IsConnectFailure() {
		f = behind
	}
	return failureCause{f.Cause, wordsOf(f, f.Samples[max(0, slices.IndexFunc(f.Samples, isThere))])}
}

// LastUnserved returns when a request last found no instance of a service, if that still goes on.
func (r *Reports) LastUnserved(service string) (last time.Time, ongoing bool) {
	f := lists.Find(r.failures[service], func(f traffic.Failure) bool { return f.Cause == traffic.NoInstance })
	return f.Last, r.isOngoing(f.Last)
}

// OngoingFailures says for each service why its requests fail now, by the newest failure that is not the client's doing.
func OngoingFailures(s traffic.Snapshot) map[string]string {
	reasons := map[string]string{}
	for _, f := range s.Failures {
		if reasons[f.Service] == "" && !f.Inbound && f.IsOngoing(s.At) && !isRefusal(f.Cause) && len(f.Samples) > 0 {
			reasons[f.Service] = wordsOf(f, f.Samples[0])
		}
	}
	return reasons
}
