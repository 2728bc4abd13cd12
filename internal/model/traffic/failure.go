package traffic

import (
	"slices"
	"time"
)

const (
	// MaxSamples is how many requests a [Failure] keeps.
	MaxSamples = 3
	// ongoingFor is how long a failure counts as going on after its last report. It spans two reports of any proxy.
	ongoingFor = 12 * time.Second
)

// Cause is why a request failed, as Envoy tells it.
type Cause string

// The causes.
const (
	NoRoute            Cause = "no_route"
	NoInstance         Cause = "no_instance"
	ConnectRefused     Cause = "connect_refused"
	ConnectFailed      Cause = "connect_failed"
	UpstreamTLS        Cause = "upstream_tls"
	Timeout            Cause = "timeout"
	Reset              Cause = "reset"
	UpstreamError      Cause = "upstream_error"
	Overloaded         Cause = "overloaded"
	RateLimited        Cause = "rate_limited"
	Denied             Cause = "denied"
	Unauthenticated    Cause = "unauthenticated"
	AuthUnavailable    Cause = "auth_unavailable"
	MissingCertificate Cause = "missing_certificate"
	ClientCertificate  Cause = "client_certificate"
	BadRequest         Cause = "bad_request"
	LocalReply         Cause = "local_reply"
)

var causes = map[Cause]string{
	NoRoute:            "no route matched",
	NoInstance:         "no instance was healthy, or none is registered",
	ConnectRefused:     "the instance refused the connection",
	ConnectFailed:      "the instance could not be reached",
	UpstreamTLS:        "the TLS handshake with the instance failed",
	Timeout:            "the request timed out",
	Reset:              "the instance closed the connection, or broke the protocol, before it had answered",
	UpstreamError:      "the instance answered with an error",
	Overloaded:         "the proxy had reached a limit on open requests or connections",
	RateLimited:        "a rate limit refused it",
	Denied:             "an access rule denied it",
	Unauthenticated:    "it had no valid credentials",
	AuthUnavailable:    "the auth service did not answer",
	MissingCertificate: "the proxy had no certificate for that name that the client accepts",
	ClientCertificate:  "the client showed no certificate that the proxy accepts",
	BadRequest:         "the request was malformed or too large",
	LocalReply:         "the proxy answered with an error itself",
}

// IsKnown reports whether the cause is one of this release's.
func (c Cause) IsKnown() bool { return causes[c] != "" }

// Words returns the cause as a clause for people.
func (c Cause) Words() string {
	if !c.IsKnown() {
		return causes[LocalReply]
	}
	return causes[c]
}

// IsConnectFailure reports whether no connection to the instance could be made.
func (c Cause) IsConnectFailure() bool {
	return c == ConnectRefused || c == ConnectFailed || c == UpstreamTLS
}

// FailureKey is what the requests of one [Failure] have in common.
type FailureKey struct {
	// Caller is whose proxies saw it.
	Caller Caller `json:"caller"`
	// Listener and Route are Envoy's names, which for a gateway are those of explain.Route. Route is empty for TCP, for a
	// handshake, and where none matched.
	Listener string `json:"listener"`
	Route    string `json:"route,omitempty"`
	// Service is where the request was to go, as in a [Flow], if that is known.
	Service string `json:"service,omitempty"`
	// Inbound says that the service's own sidecar saw it, on the way in. Only that one knows of a denial by an intention.
	Inbound bool  `json:"inbound,omitempty"`
	Cause   Cause `json:"cause"`
}

// Failure is the requests that failed in one place for one cause. Unlike errors, they include those that a proxy refused.
type Failure struct {
	FailureKey
	// Count is how many there were from First to Last. It starts again after a pause of a minute, and is a lower bound in a flood.
	Count uint64 `json:"count"`
	// First and Last are when they were reported, by the server's clock.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Samples are the last few, with the newest first.
	Samples []Sample `json:"samples"`
}

// IsOngoing reports whether requests still failed in this way just before a time, which is usually a snapshot's.
func (f Failure) IsOngoing(at time.Time) bool { return at.Sub(f.Last) <= ongoingFor }

// Sample is one failed request or connection. Its texts are short, printable and free of queries and credentials, but
// they are a client's own, so escape them for the place where they are shown.
type Sample struct {
	At     time.Time `json:"at"`
	Method string    `json:"method,omitempty"`
	// Host is the Host header, or the server name of a TLS handshake.
	Host string `json:"host,omitempty"`
	Path string `json:"path,omitempty"`
	// Status is 0 where there was no HTTP response.
	Status int `json:"status,omitempty"`
	// Instance is the address of the last one that was tried, as in [Instance].
	Instance string `json:"instance,omitempty"`
	// Peer is the service that called, by its mesh certificate, if it showed one.
	Peer string `json:"peer,omitempty"`
	// Detail is Envoy's own term for what happened, such as "response_timeout".
	Detail string `json:"detail,omitempty"`
}

// Add adds the same failure as other proxies saw it. It changes no samples that f shares with others.
func (f *Failure) Add(other Failure) {
	if f.First.IsZero() || other.First.Before(f.First) {
		f.First = other.First
	}
	f.Count, f.Last = f.Count+other.Count, later(f.Last, other.Last)
	samples := slices.Concat(other.Samples, f.Samples)
	slices.SortStableFunc(samples, func(a, b Sample) int { return b.At.Compare(a.At) })
	f.Samples = slices.Clone(samples[:min(len(samples), MaxSamples)])
}
