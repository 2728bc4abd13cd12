package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// egressSuffix tells an egress from a service of its name.
const egressSuffix = "@" + routing.Egress

// Egress is a host outside the catalogs, which the configuration lets some services reach through their sidecars.
type Egress struct {
	Destination
	// Key is its name in the configuration and in its callers' tags.
	Key string
	// Allows reports whether a service is among its callers.
	Allows func(caller *merged.Service) bool
}

// EgressOf returns the egress that one of a caller's upstreams means, or nil. That is one of its name that allows the caller, or
// that does not and has no registered namesake.
func EgressOf(survey Survey, caller *merged.Service, upstream catalog.ServiceName, registered bool) *Egress {
	if upstream.Namespace != caller.Name.Namespace || upstream.Datacenter != "" {
		return nil
	}
	if egress := survey.Egress(upstream.Name); egress != nil && (!registered || egress.Allows(caller)) {
		return egress
	}
	return nil
}

// Ruling says whether the egress allows a caller.
func (e *Egress) Ruling(caller *merged.Service) Ruling {
	if e.Allows(caller) {
		return Ruling{Allowed: true, Rule: "the allow list of that egress has it"}
	}
	return Ruling{Rule: "the allow list of that egress lacks it"}
}

// egressNamed returns the egress that someone has named as NAME or NAME@egress, or nil.
func (ex *explainer) egressNamed(name string) *Egress {
	return ex.Survey.Egress(strings.TrimSuffix(name, egressSuffix))
}

// calledEgress returns the egress that a question about a call means, with its caller. It is nil if the question is about a service.
func (ex *explainer) calledEgress(from, to string) (*merged.Service, *Egress) {
	caller, err := ex.Find(from)
	if err != nil || slices.ContainsFunc(ex.fleets, func(f Fleet) bool { return from == f.Name || from == f.MeshName }) {
		return nil, nil
	}
	if strings.HasSuffix(to, egressSuffix) {
		return caller, ex.egressNamed(to)
	}
	_, err = ex.Find(to)
	return caller, EgressOf(ex.Survey, caller, catalog.ParseServiceName(to, caller.Name.Namespace), err == nil)
}

// callerOf describes a service as a caller of an egress.
func (ex *explainer) callerOf(egress *Egress, caller *merged.Service) Caller {
	described := Caller{From: caller.Name.String(), Ruling: egress.Ruling(caller), Via: []string{}}
	for _, sidecar := range caller.Sidecars {
		for _, upstream := range sidecar.Upstreams {
			if upstream.Service.Name != egress.Key {
				continue
			}
			if _, err := ex.Find(upstream.Service.String()); EgressOf(ex.Survey, caller, upstream.Service, err == nil) != nil {
				described.Via = lists.AppendNew(described.Via, upstream.Address())
			}
		}
	}
	return described
}

// explainEgressCall answers whether a service may reach an egress.
func (ex *explainer) explainEgressCall(m *message, caller *merged.Service, egress *Egress) {
	call := &Call{Caller: ex.callerOf(egress, caller)}
	call.To, _ = ex.poolOf(egress.Destination, m, call.origin())
	ex.involveService(caller)
	ex.answer.Call, ex.answer.Flows = call, call.Allowed && len(call.Via) > 0 && call.To.flows()
	switch {
	case !call.Allowed:
		ex.answer.Summary = fmt.Sprintf("%s may not call %s: %s.", call.From, call.To.Name, call.Rule)
	case len(call.Via) == 0:
		ex.answer.Summary = fmt.Sprintf("%s may call %s, but it has no upstream that leads there: tag it muster.upstream.%s=PORT.", call.From, call.To.Name, egress.Key)
	case !ex.answer.Flows:
		ex.answer.Summary = fmt.Sprintf("%s may call %s, but %s.", call.From, call.To.Name, call.To.Instances[0].Reason)
	default:
		ex.answer.Summary = fmt.Sprintf("%s may call %s: %s.", call.From, call.To.Name, call.Rule)
	}
	call.Failures = ex.failuresAt([]Pool{call.To}, call.origin())
	ex.weigh([]Pool{call.To}, call.Failures)
	ex.noteAbsentCaller()
}

// explainEgress answers where an egress leads, and who calls it.
func (ex *explainer) explainEgress(m *message, egress *Egress) {
	s := &Service{Source: "config", Routes: []Route{}, Callers: []Caller{}}
	s.Pool, _ = ex.poolOf(egress.Destination, m, origin{})
	for _, service := range ex.Services {
		if caller := ex.callerOf(egress, service); len(caller.Via) > 0 {
			s.Callers = append(s.Callers, caller)
		}
	}
	reach, reachable := s.reach()
	ex.answer.Service, ex.answer.Flows = s, reachable && s.flows()
	ex.answer.Summary = fmt.Sprintf("Egress %s leads to %s. %s.", egress.Key, s.Instances[0].Address, reach)
	if !s.flows() {
		ex.answer.Summary += " But " + s.Instances[0].Reason + "."
	}
	s.Failures = ex.failuresAt([]Pool{s.Pool}, origin{})
	ex.weigh([]Pool{s.Pool}, s.Failures)
}
