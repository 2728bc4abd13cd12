// Package report is what a proxy tells a server of its traffic, and how that travels. Both ends use it.
//
// Envoy logs its failed requests by gRPC to the cluster [ClusterName]. An Envoy by itself has that lead to the servers, and
// sends them its counts by LRS. With a relay beside it, the cluster leads to the relay, which gets the other requests too.
// The relay sums them up in a [Tally], adds what Envoy's admin interface says of each host, and sends a [Report] along
// with Envoy's own requests on the ADS stream. A report thus needs no stream, connection or credential of its own.
package report

import (
	"net/netip"

	"github.com/muster/muster/internal/model/traffic"
)

// The names that bootstraps, listeners, relays and servers share.
const (
	// ClusterName is the static cluster that Envoy's logs go to.
	ClusterName = "~reports"
	// FailureLog has at least the failed requests and connections, and RequestLog has all of them.
	FailureLog = "failures"
	RequestLog = "requests"
	// ListenerTag and ClusterTag are custom tags of a log entry. Envoy's own field has a cluster's name in statistics,
	// and only if a host was tried.
	ListenerTag = "listener"
	ClusterTag  = "cluster"
	// ClosedTag marks the entry of a connection that was closed for want of a certificate, before any handshake.
	ClosedTag = "closed"
	// IntervalHeader is the header of an ADS response by which a server asks a relay for reports, at that interval.
	IntervalHeader = "muster-report-interval"
)

// SampleAll is the value of a [SampleKey] that lets every entry through.
const SampleAll = 1_000_000

// SampleKey returns the key in Envoy's runtime that says how many of a million entries of a log are sent.
func SampleKey(log string) string { return "muster.reports." + log }

// The limits of one report.
const (
	MaxBytes    = 4 << 20
	MaxFailures = 256
	// MaxItems bounds its hosts and routes together.
	MaxItems = 50_000
)

// Report is what has happened in one proxy since its last report.
type Report struct {
	// Sampled says that the counts of routes and failures are estimates.
	Sampled bool
	// HasVerdicts says that the report lists every host that Envoy does not use. It uses all the others.
	HasVerdicts bool
	Clusters    []Cluster
	Failures    []Failure
}

// Cluster is the traffic of one of Envoy's clusters. The one with no name has the routes that lead to none.
type Cluster struct {
	Name   string
	Hosts  []Host
	Routes []Route
}

// Host is the attempts at one address of a cluster.
type Host struct {
	Address netip.AddrPort
	Verdict Verdict
	traffic.Counts
}

// Route is the requests that one route sent to a cluster, as their clients saw them.
type Route struct {
	Name string
	traffic.Counts
}

// Verdict is what Envoy thinks of a host. The greater of two is the graver.
type Verdict uint8

// The verdicts, as [traffic.Verdicts] describes them.
const (
	InUse Verdict = iota
	AwaitsCheck
	Ejected
	FailsCheck
	CheckTimesOut
)

// Place is where in a proxy a request went, by Envoy's names.
type Place struct{ Listener, Route, Cluster string }

// Failure is the requests that failed in one place for one cause. Its samples have no times.
type Failure struct {
	Place
	Cause   traffic.Cause
	Count   uint64
	Samples []traffic.Sample
}

// UnreachedAttempts returns how many of a host's errors in some interval were failures to connect. Envoy counts those as
// ended and never as begun. Any request that was open at the start of the interval may have ended in it too.
func UnreachedAttempts(begun, succeeded, failed, openBefore uint64) uint64 {
	ended, reached := succeeded+failed, begun+openBefore
	return min(ended-min(ended, reached), failed)
}
