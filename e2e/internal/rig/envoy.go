package rig

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Protocol is a variant of xDS, as --xds-protocol names it.
type Protocol string

// The variants.
const (
	Delta           Protocol = "delta"
	StateOfTheWorld Protocol = "sotw"
)

// Envoy is a running proxy.
type Envoy struct {
	*Process
	AdminAddr string
	mayReject bool
	// mayDeprecate allows fields that Envoy calls deprecated.
	mayDeprecate, mayTimeOut bool
}

// RunEnvoy starts muster run against the server, and waits until Envoy has its configuration.
// The test fails if Envoy's own counters show a rejected update by its end.
func (s *Server) RunEnvoy(tb testing.TB, protocol Protocol, args ...string) *Envoy {
	tb.Helper()
	e := s.StartEnvoy(tb, protocol, args...)
	e.AwaitReady(tb)
	return e
}

// StartEnvoy is RunEnvoy without the wait for a configuration. Neither drains without --drain-time.
func (s *Server) StartEnvoy(tb testing.TB, protocol Protocol, args ...string) *Envoy {
	tb.Helper()
	return s.StartEnvoyWithin(tb, protocol, Limits{}, args...)
}

// StartEnvoyWithin is StartEnvoy under limits.
func (s *Server) StartEnvoyWithin(tb testing.TB, protocol Protocol, limits Limits, args ...string) *Envoy {
	tb.Helper()
	e := &Envoy{AdminAddr: Local(FreePort(tb))}
	e.Process = limits.apply(Muster(slices.Concat([]string{
		"run", "--envoy", Program("envoy"), "--envoy-admin-addr", e.AdminAddr, "--xds-addr", s.XDSAddr, "--xds-protocol", string(protocol),
	}, args)...)).With("MUSTER_DRAIN_TIME=0s").Start(tb)
	Request{To: e.AdminAddr, Path: "/server_info"}.AwaitStatus(tb, http.StatusOK)
	tb.Cleanup(func() {
		select {
		case <-e.exited:
		default:
			e.expectNothingRejected(tb)
		}
	})
	return e
}

// StartEnvoyAt runs a command that starts an Envoy with that admin address. The test fails if Envoy's own counters
// show a rejected update by its end.
func (c Command) StartEnvoyAt(tb testing.TB, adminAddr string) *Envoy {
	tb.Helper()
	e := &Envoy{AdminAddr: adminAddr, Process: c.Start(tb)}
	tb.Cleanup(func() {
		if _, err := (Request{To: adminAddr, Path: "/server_info"}).Try(); err == nil {
			e.expectNothingRejected(tb)
		}
	})
	return e
}

// AllowRejections lets the test end with rejected updates in Envoy's counters.
func (e *Envoy) AllowRejections() { e.mayReject = true }

// AllowDeprecations lets the test end though Envoy has been given fields that it calls deprecated.
func (e *Envoy) AllowDeprecations() { e.mayDeprecate = true }

// AllowFetchTimeouts lets the test end though Envoy has given up waiting for a resource.
func (e *Envoy) AllowFetchTimeouts() { e.mayTimeOut = true }

// Rejections is the number of updates that Envoy has rejected.
func (e *Envoy) Rejections(tb testing.TB) uint64 {
	tb.Helper()
	return e.Sum(tb, `update_rejected$`)
}

func (e *Envoy) expectNothingRejected(tb testing.TB) {
	tb.Helper()
	faults := `init_fetch_timeout$`
	if !e.mayDeprecate {
		faults += `|runtime\.deprecated_feature_use$`
	}
	if !e.mayReject {
		faults += `|update_rejected$|listener_create_failure$`
	}
	for name, count := range e.Stats(tb, faults) {
		if count > 0 && (!e.mayTimeOut || !strings.HasSuffix(name, "init_fetch_timeout")) {
			tb.Errorf("Envoy counts %d for %s", count, name)
		}
	}
}

// AwaitReady waits until Envoy has its first configuration and listens.
func (e *Envoy) AwaitReady(tb testing.TB) {
	tb.Helper()
	Request{To: e.AdminAddr, Path: "/ready"}.AwaitStatus(tb, http.StatusOK)
}

// Admin reads a path of Envoy's admin interface.
func (e *Envoy) Admin(tb testing.TB, path string) string {
	tb.Helper()
	return Request{To: e.AdminAddr, Path: path}.Expect(tb, http.StatusOK).Body
}

// Stats returns the counters and gauges whose names match a regular expression. There must be one.
func (e *Envoy) Stats(tb testing.TB, pattern string) map[string]uint64 {
	tb.Helper()
	stats := map[string]uint64{}
	for line := range strings.Lines(e.Admin(tb, "/stats?filter="+url.QueryEscape(pattern))) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if value, err := strconv.ParseUint(text, 10, 64); err == nil {
			stats[name] = value
		}
	}
	if len(stats) == 0 {
		tb.Fatalf("Envoy has no statistic that matches %s", pattern)
	}
	return stats
}

// Sum adds up what Stats returns.
func (e *Envoy) Sum(tb testing.TB, pattern string) (sum uint64) {
	tb.Helper()
	for _, value := range e.Stats(tb, pattern) {
		sum += value
	}
	return sum
}

// MinorVersion is the 40 of Envoy 1.40.
func (e *Envoy) MinorVersion(tb testing.TB) (minor int) {
	tb.Helper()
	// The version is written as COMMIT/1.40.0/Clean/RELEASE/BoringSSL.
	_, version, _ := strings.Cut(Decode[struct{ Version string }](tb, e.Admin(tb, "/server_info")).Version, "/")
	_, err := fmt.Sscanf(version, "1.%d.", &minor)
	Check(tb, err)
	return minor
}
