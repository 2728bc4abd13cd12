package reporter

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

// hosts is one reading of the admin interface's /clusters. Unlike LRS, that has the failed connections of TCP, and counts
// from a cluster's first moment.
type hosts map[hostKey]hostState

type hostKey struct {
	cluster string
	address netip.AddrPort
}

// hostState is a host's counters since Envoy made it, its open requests and its verdict.
type hostState struct {
	begun, succeeded, failed, failedConnects, open uint64
	verdict                                        report.Verdict
}

// parseHosts reads the page as text, which costs Envoy far less than JSON. A host's lines are CLUSTER::ADDRESS::KEY::VALUE.
func parseHosts(page string) hosts {
	all := hosts{}
	var host hostKey
	for line := range strings.Lines(page) {
		rest, value := cutLast(strings.TrimSuffix(line, "\n"))
		rest, key := cutLast(rest)
		set := setters[key]
		cluster, text, _ := strings.Cut(rest, "::")
		// No service's cluster starts with a tilde.
		if set == nil || strings.HasPrefix(cluster, "~") {
			continue
		}
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			continue
		}
		// A part of the page as a key would keep all of it.
		if cluster != host.cluster {
			host.cluster = strings.Clone(cluster)
		}
		host.address = address
		state := all[host]
		set(&state, value)
		all[host] = state
	}
	return all
}

func cutLast(line string) (before, after string) {
	i := strings.LastIndex(line, "::")
	if i < 0 {
		return "", line
	}
	return line[:i], line[i+len("::"):]
}

var setters = map[string]func(*hostState, string){
	"rq_total":        func(h *hostState, value string) { h.begun = number(value) },
	"rq_success":      func(h *hostState, value string) { h.succeeded = number(value) },
	"rq_error":        func(h *hostState, value string) { h.failed = number(value) },
	"rq_active":       func(h *hostState, value string) { h.open = number(value) },
	"cx_connect_fail": func(h *hostState, value string) { h.failedConnects = number(value) },
	"health_flags":    func(h *hostState, value string) { h.verdict = verdictOf(value) },
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64) // Anything else counts as 0.
	return n
}

func verdictOf(flags string) report.Verdict {
	switch has := func(flag string) bool { return strings.Contains(flags, "/"+flag) }; {
	// A host that awaits its first check is marked as failing it too.
	case has("pending_active_hc"):
		return report.AwaitsCheck
	case has("failed_active_hc") && has("active_hc_timeout"):
		return report.CheckTimesOut
	case has("failed_active_hc"):
		return report.FailsCheck
	case has("failed_outlier_check"):
		return report.Ejected
	}
	return report.InUse
}

// addTo adds the hosts that have had attempts since an earlier reading, and those that Envoy does not use.
func (now hosts) addTo(tally *report.Tally, earlier hosts) {
	for key, state := range now {
		if counts := state.since(earlier[key]); counts != (traffic.Counts{}) || state.verdict != report.InUse {
			tally.AddHost(key.cluster, report.Host{Address: key.address, Verdict: state.verdict, Counts: counts})
		}
	}
}

// since returns the attempts between an earlier state and this one.
func (h hostState) since(earlier hostState) traffic.Counts {
	// Envoy makes a cluster's hosts anew when its settings change.
	if h.begun < earlier.begun || h.succeeded < earlier.succeeded || h.failed < earlier.failed || h.failedConnects < earlier.failedConnects {
		earlier = hostState{}
	}
	begun, failed, unreached := h.begun-earlier.begun, h.failed-earlier.failed, h.failedConnects-earlier.failedConnects
	// Several HTTP/2 requests may have waited for one connection. TCP has no errors but its failed connections.
	if unreached > 0 {
		unreached = max(unreached, report.UnreachedAttempts(begun, h.succeeded-earlier.succeeded, failed, earlier.open))
	}
	return traffic.Counts{Requests: begun + unreached, Errors: max(failed, unreached), ConnectFailures: unreached}
}
