package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
)

// explanation builds the text of muster explain: the conclusion first, and then how it comes about.
type explanation struct{ text strings.Builder }

// answer describes the answer to a question, without colours.
func (terminal) answer(answer *explain.Answer) string {
	var e explanation
	e.line("%s", answer.Summary)
	switch {
	case answer.Request != nil:
		e.request(answer.Request)
	case answer.Service != nil:
		e.service(answer.Service)
	case answer.Call != nil:
		e.call(answer.Call)
	}
	if len(answer.Problems) > 0 {
		e.heading("Problems")
		e.indented(terminal{}.problems(answer.Problems))
	}
	if len(answer.Notes) > 0 {
		e.line("")
	}
	for _, note := range answer.Notes {
		e.line("%s", note)
	}
	return e.text.String()
}

func (e *explanation) line(format string, args ...any) {
	e.text.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

func (e *explanation) heading(format string, args ...any) {
	e.line("")
	e.line(format, args...)
}

// field writes each value on a line of its own, with the label before the first.
func (e *explanation) field(label string, values ...string) {
	for _, value := range values {
		e.line("  %-9s%s", label, value)
		label = ""
	}
}

func (e *explanation) indented(text string) {
	for line := range strings.Lines(text) {
		e.text.WriteString("  " + line)
	}
}

func (e *explanation) request(request *explain.Request) {
	for i, a := range request.Arrivals {
		where := fmt.Sprintf("Gateway %s, listener %s on %s", a.Gateway, a.Listener, a.Address)
		// The likeliest listener comes first. Another that has no route for it is worth only a line.
		if i > 0 && a.Route == nil {
			e.heading("%s: %s", where, a.Stop.Reason)
			continue
		}
		e.heading("%s", where)
		e.arrival(a, request.Method)
		for _, pool := range a.Pools {
			e.pool("Instances of", pool)
		}
		for _, pool := range a.Auth {
			e.pool("Forward auth asks", pool)
		}
		e.failures(a.Failures)
		e.losers(a)
	}
}

// arrival writes what one listener does with the request.
func (e *explanation) arrival(a explain.Arrival, method string) {
	if route := a.Route; route != nil {
		e.field("route", route.Name)
		e.field("matches", describeMatch(*route))
		if from := route.Origin; from.Service == "" {
			e.field("from", from.Tags+" ["+from.Source+"]")
		} else {
			e.field("from", "service "+from.Service+" ["+from.Source+"]", from.Tags)
		}
	}
	e.field("steps", a.Steps...)
	if a.Path != "" {
		e.field("sends", fmt.Sprintf("%s %s with Host %s", method, a.Path, cmp.Or(a.Host, "set to the instance's address")))
	}
	var targets []string
	for _, pool := range a.Pools {
		targets = append(targets, describeTarget(pool.Target)+describeShare(pool, a.Pools))
		if pool.Access != nil {
			targets = append(targets, "through the mesh, where "+pool.Access.Rule)
		}
	}
	e.field("to", targets...)
	switch stop := a.Stop; {
	case stop == nil:
	case stop.Status == 0:
		e.field("closes", stop.Reason)
	case stop.Location != "":
		e.field("answers", fmt.Sprintf("%d to %s: %s", stop.Status, stop.Location, stop.Reason))
	default:
		e.field("answers", fmt.Sprintf("%d: %s", stop.Status, stop.Reason))
	}
	e.field("note", a.Notes...)
}

func describeMatch(route explain.Route) string {
	if route.Priority == 0 {
		return route.Match
	}
	return fmt.Sprintf("%s, with priority %d", route.Match, route.Priority)
}

// describeShare gives a pool's share of a split as " (25%)", or "" if there are no weights.
func describeShare(pool explain.Pool, all []explain.Pool) string {
	var total float64
	for _, each := range all {
		total += float64(each.Weight)
	}
	if total == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.3g%%)", 100*float64(pool.Weight)/total)
}

// failures lists the last requests that proxies saw fail.
func (e *explanation) failures(requests []explain.FailedRequest) {
	if len(requests) == 0 {
		return
	}
	e.heading("Last failed requests")
	t := newTable("TIME", "FROM", "REQUEST", "STATUS", "INSTANCE", "REASON")
	for _, r := range requests {
		status := ""
		if r.Status != 0 {
			status = strconv.Itoa(r.Status)
		}
		t.add(plain, r.At.Local().Format(time.TimeOnly), r.From, strings.TrimSpace(r.Method+" "+r.Host+r.Path), status, r.Instance, r.Reason)
	}
	e.indented(t.String())
}

// losers lists the routes that came close to getting the request, and why each does not.
func (e *explanation) losers(a explain.Arrival) {
	if len(a.Losers) == 0 {
		return
	}
	e.heading("Routes that do not get it")
	for _, loser := range a.Losers {
		e.line("  %s: %s", loser.Route.Name, describeMatch(loser.Route))
		e.line("    why:  %s", loser.Why)
		e.line("    from: %s [%s]", loser.Route.Origin.Tags, loser.Route.Origin.Source)
	}
	if a.MoreLosers > 0 {
		e.line("  and %d more, which are further off", a.MoreLosers)
	}
}

func (e *explanation) pool(title string, pool explain.Pool) {
	if len(pool.Instances) == 0 {
		return
	}
	e.heading("%s %s", title, describeTarget(pool.Target))
	t := newTable("SERVICE", "ID", "NODE", "ADDRESS", "HEALTH", "SERVING", "REQUESTS", "ERRORS", "ENVOY", "REASON")
	for _, i := range pool.Instances {
		serving, verdict := servingCell(i.Serving, i.Serving && i.Standby), cmp.Or(i.Envoy, &explain.Verdict{})
		requests, errors := trafficCells(i.Traffic)
		t.add(plain, i.Service, i.ID, i.Node, i.Address, string(i.Health), serving, requests, errors, verdictCell(*verdict), i.Reason)
	}
	otherService := func(i explain.Instance) bool { return i.Service != pool.Instances[0].Service }
	t.dropUnless(slices.ContainsFunc(pool.Instances, otherService), "SERVICE")
	dropTrafficUnless(slices.ContainsFunc(pool.Instances, func(i explain.Instance) bool { return isReported(i.Traffic, i.Envoy) }), t)
	e.indented(t.String())
	for _, crossing := range pool.Crossings {
		e.pool("Mesh gateways on the way to", explain.Pool{Target: explain.Target{Name: crossing.To}, Instances: crossing.Gateways})
	}
}

func (e *explanation) service(s *explain.Service) {
	e.pool("Instances of", explain.Pool{Target: explain.Target{Name: fmt.Sprintf("%s [%s]", s.Name, s.Source)}, Instances: s.Instances})
	for _, backend := range s.Backends {
		// A backend that only repeats the service's own verdicts would double the table.
		if !slices.EqualFunc(backend.Instances, s.Instances, func(a, b explain.Instance) bool {
			return a.Address == b.Address && a.Serving == b.Serving && (a.Envoy == nil || b.Envoy != nil && *a.Envoy == *b.Envoy)
		}) {
			backend.IsBackend = false // Its services go without saying.
			e.pool("As members of", backend)
		}
	}
	e.failures(s.Failures)
	if len(s.Routes) > 0 {
		e.heading("Routes")
	}
	for _, route := range s.Routes {
		e.route(route, s.Name)
	}
	if len(s.Callers) > 0 {
		e.heading("Callers")
		t := newTable("FROM", "VIA", "ALLOWED", "RULE")
		for _, caller := range s.Callers {
			t.add(plain, caller.From, strings.Join(caller.Via, ", "), describeAllowed(caller.Ruling), caller.Rule)
		}
		e.indented(t.String())
	}
}

func (e *explanation) route(route explain.Route, service string) {
	e.line("  %s: %s", route.Name, describeMatch(route))
	if route.Served {
		e.line("    on:   gateway %s, listener %s", route.Gateway, route.Listener)
	}
	if len(route.To) > 1 || len(route.To) == 1 && route.To[0].Name != service {
		e.line("    to:   %s", targetNames(route.To))
	}
	e.line("    from: %s [%s]", route.Origin.Tags, route.Origin.Source)
	if !route.Served {
		e.line("    not served: %s", route.Reason)
	} else if trouble := cmp.Or(route.Reason, route.Warning); trouble != "" {
		e.line("    but:  %s", trouble)
	}
}

// describeTarget names a backend by its services too.
func describeTarget(target explain.Target) string {
	if title := target.Title(); title != target.Name {
		return title + ", as " + target.Name
	}
	return target.Name
}

func targetNames(targets []explain.Target) string {
	names := lists.Map(targets, func(target explain.Target) string { return target.Name })
	return strings.Join(names, ", ")
}

func describeAllowed(ruling explain.Ruling) string {
	if ruling.Partly {
		return "in part"
	}
	return yesOrNo(ruling.Allowed)
}

func (e *explanation) call(call *explain.Call) {
	e.heading("From %s to %s", call.From, call.To.Name)
	e.field("via", call.Via...)
	e.field("allowed", describeAllowed(call.Ruling))
	e.field("rule", call.Rule)
	if len(call.Onward) == 0 {
		e.pool("Instances of", call.To)
	}
	for _, pool := range call.Onward {
		pool.Name = pool.Cluster + describeShare(pool, call.Onward)
		e.pool("It goes to", pool)
	}
	e.failures(call.Failures)
}
