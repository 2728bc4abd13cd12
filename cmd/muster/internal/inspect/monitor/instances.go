package monitor

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/problem"
)

const (
	// minErrors is how many errors an instance must have had in the last minute, unless it is ejected, which takes fewer.
	minErrors = 3
	// reportGap is the least time between two reports of one proxy. Several proxies may report one burst within it.
	reportGap = 4 * time.Second
	// listenTime is how long a new instance may take to accept connections, or to pass Envoy's check.
	listenTime = 30 * time.Second
	// maxListed is how many problems of one kind a service has before they are told as one.
	maxListed = 3
)

// failingInstances finds the instances that get traffic by their catalog, and that proxies see fail or have set aside.
func (m *Monitor) failingInstances(o Observation) (signs []sign) {
	suspects := map[netip.AddrPort]bool{}
	for _, text := range o.Reports.Suspects() {
		address, _ := netip.ParseAddrPort(text) // What is no address matches no instance.
		suspects[address] = true
	}
	if len(suspects) == 0 {
		return nil
	}
	for _, h := range m.services {
		found := h.judge(o, suspects)
		// An instance that is set aside costs no request while another takes its place.
		othersServe := len(lists.Filter(found, func(j judged) bool { return !j.Usable })) < h.serving
		for _, j := range found {
			isHarmless := othersServe
			if j.Kind == catalog.ProblemInstanceFailing {
				// Nor does one that cannot be reached, while each of its requests is tried again elsewhere.
				isHarmless = j.Cause.IsConnectFailure() && o.Reports.Service(h.Name.String()) == explain.StateOK
			}
			if s, counts := h.signOf(j, isHarmless, o.At); counts {
				signs = append(signs, s)
			}
		}
	}
	return signs
}

// judged is an instance in trouble.
type judged struct {
	*merged.Endpoint
	explain.Finding
}

// judge returns those of a service's instances that have one of some addresses, and are in trouble.
func (h *serviceHistory) judge(o Observation, suspects map[netip.AddrPort]bool) (found []judged) {
	isSuspect := map[explain.InstanceKey]bool{}
	mark := func(endpoints []merged.Endpoint) {
		for i := range endpoints {
			if slices.ContainsFunc(endpoints[i].Dial, func(address netip.AddrPort) bool { return suspects[address] }) {
				isSuspect[explain.KeyOf(h.Service, &endpoints[i])] = true
			}
		}
	}
	mark(h.Endpoints)
	for _, backend := range h.Backends {
		mark(backend.Endpoints)
	}
	for i := 0; i < len(h.Endpoints) && len(isSuspect) > 0; i++ {
		if e := &h.Endpoints[i]; isSuspect[explain.KeyOf(h.Service, e)] {
			if f := o.Reports.Judge(h.Service, e); f.Kind != "" && f.Kind != catalog.ProblemSidecarAbsent {
				found = append(found, judged{e, f})
			}
		}
	}
	return found
}

func (h *serviceHistory) signOf(j judged, isHarmless bool, now time.Time) (s sign, counts bool) {
	part := "instance " + j.ID
	if j.Node != "" {
		part += " on " + j.Node
	}
	s = sign{key: faultKey{InstanceKey: explain.KeyOf(h.Service, j.Endpoint)}, patience: settleTime}
	s.problem = problem.Error(problem.Registration(h.Name, part, ""), j.Source, "it "+j.Trouble, nextStep(j))
	s.problem.Kind = j.Kind
	if j.Kind == catalog.ProblemInstanceFailing {
		s.patience, s.reportedAt = 0, j.LastError
	}
	if isHarmless {
		s.problem.Severity = catalog.SeverityWarning
	}
	y, isYoung := h.young[s.key.InstanceKey]
	// Behind a sidecar, an application that does not listen yet shows as a failure to connect too.
	isStarting := isYoung && now.Sub(y.since) < listenTime && j.Traffic.Requests == j.Traffic.Errors &&
		(j.Kind != catalog.ProblemInstanceFailing || j.Cause.IsConnectFailure())
	return s, !isStarting && (j.Kind != catalog.ProblemInstanceFailing || j.Traffic.Errors >= minErrors || j.Ejected)
}

func nextStep(j judged) string {
	const drain = "; muster drain takes it out meanwhile"
	switch {
	case j.Kind == catalog.ProblemCheckFailing && j.Check.Port != 0:
		return fmt.Sprintf("read its log, and try its check at %s from a proxy's host; proxies use it again once that passes", j.Check)
	case j.Kind == catalog.ProblemCheckFailing:
		return "read its log, and try its check from a proxy's host; proxies use it again once that passes"
	case j.Cause == traffic.UpstreamTLS:
		return "compare its certificate, and whether it speaks TLS at all, with what proxies are told to expect" + drain
	case j.Cause.IsConnectFailure() && j.SidecarAddress.Port != 0:
		return fmt.Sprintf("see that it runs, that its sidecar listens at %s, and that proxies can reach that", j.SidecarAddress) + drain
	case j.Cause.IsConnectFailure():
		return "see that it runs, that it listens at the address that muster endpoints shows, and that proxies can reach that" + drain
	case j.Cause == traffic.Timeout:
		return "find what makes it slow, or lengthen the route's timeout" + drain
	}
	return "read its log; muster explain lists the requests that failed" + drain
}

// condense tells as one the problems that many instances of a service have. They are sorted, and so is the result.
func condense(problems []catalog.Problem) (condensed []catalog.Problem) {
	type key struct {
		service string
		kind    catalog.ProblemKind
	}
	groups := map[key][]catalog.Problem{}
	for _, p := range problems {
		groups[key{p.About.Name, p.Kind}] = append(groups[key{p.About.Name, p.Kind}], p)
	}
	for _, group := range groups {
		if len(group) <= maxListed {
			condensed = append(condensed, group...)
			continue
		}
		p := slices.MinFunc(group, func(a, b catalog.Problem) int { return int(a.Severity) - int(b.Severity) })
		p.Cause = fmt.Sprintf("%s, and %d more like it: %s", p.About.Part, len(group)-1, p.Cause)
		condensed = append(condensed, problem.With(catalog.Subject{Kind: p.About.Kind, Name: p.About.Name}, p))
	}
	slices.SortFunc(condensed, problem.Compare)
	return condensed
}
