// Package traffic is what proxies have reported of real requests: counts, latency, their verdicts on instances, and the
// last failures. A [Snapshot] is one server's knowledge, and [Merge] joins those of replicas. All of it is plain data that
// travels as JSON. Nothing here bears on routing.
package traffic

import (
	"cmp"
	"time"
)

const (
	// Step is the length of one [Point] of a history. Steps start at multiples of it, so those of replicas line up.
	Step = 30 * time.Second
	// Retention is how long counts and failures are kept.
	Retention = 15 * time.Minute
	// DefaultWindow is the time that counts cover, unless a [Query] names another.
	DefaultWindow = time.Minute
)

// Now is the clock by which a new server files reports. The benchmark replaces it, to fill the history in seconds.
var Now = time.Now

// Query says what a [Snapshot] is to have. The zero value asks for everything but histories, over the default window.
type Query struct {
	// Window is how far back counts go, up to [Retention]. Its start is rounded down to a step.
	Window time.Duration
	// Service, if set, leaves only its instances, and the flows and failures that lead to it or come from it.
	Service string
	// History adds the points of the last [Retention] to each flow and instance.
	History bool
	// Totals leaves one flow for each service, with no caller or route, and no instances or failures. The flow with no
	// service has the requests that led to none. It is the cheap way to the history of every service.
	Totals bool
}

// Snapshot is what has been reported at one moment. Its lists are sorted. What is not in them is unknown, and not healthy.
type Snapshot struct {
	At time.Time `json:"at"`
	// WindowSeconds is the time that the counts cover. It is shorter than was asked for on a server that has just started.
	WindowSeconds float64 `json:"window_seconds"`
	// Off says that the server takes no reports.
	Off bool `json:"off,omitempty"`
	// Proxies has every connected proxy, and says which of them report.
	Proxies   []Proxy    `json:"proxies"`
	Flows     []Flow     `json:"flows"`
	Instances []Instance `json:"instances"`
	// Failures are those of the last [Retention], whatever the window, with the newest first.
	Failures []Failure `json:"failures"`
}

// Caller is the proxies of one service, or of one gateway.
type Caller struct {
	// Kind is the kind of proxy, as the status names it: "sidecar", "gateway" and so on.
	Kind string `json:"kind"`
	// Name is that of the fleet, or else of the service that the proxy is registered for.
	Name string `json:"name"`
}

// Compare orders callers by name.
func (c Caller) Compare(other Caller) int {
	return cmp.Or(cmp.Compare(c.Name, other.Name), cmp.Compare(c.Kind, other.Kind))
}

// Level is how much a proxy reports.
type Level string

// The levels.
const (
	// None is a proxy whose bootstrap is not set up for reports, such as Consul's, or a gRPC library.
	None Level = "none"
	// Basic is an Envoy by itself. It reports counts and failures, but no latency, verdicts or counts by route.
	Basic Level = "basic"
	// Full is an Envoy with muster run or muster relay beside it.
	Full Level = "full"
)

// Proxy says whether one proxy reports. ID, Node and Address are those of its status.
type Proxy struct {
	ID      string `json:"id"`
	Node    string `json:"node,omitempty"`
	Address string `json:"address"`
	Caller  Caller `json:"caller"`
	// Level is what its bootstrap is set up for.
	Level Level `json:"level"`
	// Reporting says that its reports arrive. If they do not, nothing is known of its traffic.
	Reporting  bool      `json:"reporting"`
	LastReport time.Time `json:"last_report,omitzero"`
	// Elsewhere marks a proxy that only reports to this server, and has its configuration from another replica. An Envoy by
	// itself picks a replica for each. [Merge] joins the two entries.
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Sampled says that it is so busy that its flows are estimated from a sample. Its counts by instance are still exact.
	Sampled bool `json:"sampled,omitempty"`
}

// Flow is the requests of one caller that took one route to one service, as their clients saw them: a request that was
// retried counts once, by its last answer. Totals by service, by edge and by route are sums of flows.
type Flow struct {
	Caller Caller `json:"caller"`
	// Route is Envoy's name for it, which is that of explain.Route. It is empty for TCP, for a request that matched no
	// route, and for the counts of a proxy at the level [Basic].
	Route string `json:"route,omitempty"`
	// Service is NAME@DIALECT for a backend with the instances of several services, or of none. It is empty where the route leads to none.
	Service string `json:"service,omitempty"`
	Series
}

// Instance is what callers' proxies have seen of one address of an instance. Each attempt counts, so a request that
// was retried counts at every instance that it tried.
type Instance struct {
	Service string `json:"service"`
	// Address is the IP and port that proxies dial: one of merged.Endpoint's Dial.
	Address string `json:"address"`
	Series
	Verdicts Verdicts `json:"verdicts,omitzero"`
}

// Verdicts count the proxies by what they think of an instance now. Only those at the level [Full] can tell, so the zero
// value means unknown. A proxy counts once, by the first of these that holds.
type Verdicts struct {
	// CheckTimesOut and FailsCheck are about Envoy's own health check.
	CheckTimesOut int `json:"check_times_out,omitempty"`
	FailsCheck    int `json:"fails_check,omitempty"`
	// Ejected have set it aside after failed requests.
	Ejected int `json:"ejected,omitempty"`
	// AwaitsCheck have not finished its first check.
	AwaitsCheck int `json:"awaits_check,omitempty"`
	// InUse have nothing against it.
	InUse int `json:"in_use,omitempty"`
}

// Proxies returns how many have given a verdict.
func (v Verdicts) Proxies() int {
	return v.CheckTimesOut + v.FailsCheck + v.Ejected + v.AwaitsCheck + v.InUse
}

// Add adds the verdicts of other proxies.
func (v *Verdicts) Add(other Verdicts) {
	v.CheckTimesOut += other.CheckTimesOut
	v.FailsCheck += other.FailsCheck
	v.Ejected += other.Ejected
	v.AwaitsCheck += other.AwaitsCheck
	v.InUse += other.InUse
}

// Reader is the part of an xds.Server that takes a [Snapshot]. The server embeds it under an unexported name, and it has no
// exported method, so only Muster's own packages can reach it, by [SnapshotOf].
type Reader func(Query) Snapshot

func (read Reader) readTraffic(q Query) Snapshot { return read(q) }

// SnapshotOf returns what the proxies of an xds.Server have reported.
func SnapshotOf(server interface{ readTraffic(Query) Snapshot }, q Query) Snapshot {
	return server.readTraffic(q)
}
