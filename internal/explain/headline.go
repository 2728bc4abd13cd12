package explain

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/problem"
)

// summarizeRequest gives the answer its headline and state. The arrivals are sorted, and there is at least one.
func (ex *explainer) summarizeRequest(subject string, m *message, arrivals []Arrival) {
	best, answer := arrivals[0], &ex.answer
	answer.Flows, answer.State, answer.Summary = best.flows(), best.state(), subject+" "+best.outcome()+"."
	if best.Stop == nil {
		answer.Summary += best.outlook().sentence() + refusalsSentence(best.Failures)
	}
	if best.Route == nil {
		ex.subjects[problem.Gateway(best.Gateway)] = true
	}
	ex.summarizeOthers(best, arrivals[1:])
	ex.noteCertificate(m, best.Gateway)
	if best.lacksCertificate && answer.Certificate == nil {
		answer.Flows, answer.State = false, StateFailing
		answer.Summary += fmt.Sprintf(" Gateway %s has no certificate for %s, so a client that verifies it fails at the handshake.", best.Gateway, m.serverName)
		ex.note("Give the gateway a certificate for %s, from a file or by ACME. Until then it presents its default one.", m.serverName)
		ex.subjects[problem.Gateway(best.Gateway)] = true
	}
	answer.Summary += best.unservedSentence()
}

// summarizeOthers adds the other listeners at which a request fares worse. A fleet that merely has no route for it is no fault.
func (ex *explainer) summarizeOthers(best Arrival, others []Arrival) {
	if best.state() == StateFailing {
		return
	}
	var unrouted []string
	told := []string{best.Gateway}
	for _, a := range others {
		where := "gateway " + a.Gateway
		if slices.Contains(told, a.Gateway) {
			where = fmt.Sprintf("listener %s of %s", a.Listener, where)
		}
		switch trouble := a.outlook().sentence(); {
		case a.Route == nil && slices.Contains(told, a.Gateway):
			continue
		case a.Route == nil && (len(a.Losers) == 0 || !a.Losers[0].isOwnFault(a.Gateway)):
			unrouted = append(unrouted, a.Gateway)
		case !a.flows():
			ex.degrade(" On %s it %s.%s", where, a.outcome(), a.unservedSentence())
		case a.lacksCertificate && !best.lacksCertificate:
			ex.degrade(" On %s there is no certificate for its host.", where)
		case a.Stop == nil && trouble != "" && trouble != best.outlook().sentence():
			ex.degrade(" On %s it %s.%s", where, a.outcome(), trouble)
		}
		told = lists.AppendNew(told, a.Gateway)
	}
	if len(unrouted) > 0 {
		ex.answer.Summary += fmt.Sprintf(" That is on gateway %s; %s no route for it.", best.Gateway, describeFleets(unrouted))
	}
}

// isOwnFault reports whether a route asks for a fleet and matches, and is not served there.
func (l Loser) isOwnFault(gateway string) bool {
	return l.obstacle != "" && !l.Route.Served && l.Route.Gateway == gateway && (l.Route.Fix == "" || l.namesHost)
}

// describeFleets names some fleets as the subject of "has".
func describeFleets(names []string) string {
	if len(names) == 1 {
		return "gateway " + names[0] + " has"
	}
	return fmt.Sprintf("%d other gateways have", len(names))
}

func (ex *explainer) degrade(format string, args ...any) {
	ex.answer.State = worse(ex.answer.State, StateDegraded)
	ex.answer.Summary += fmt.Sprintf(format, args...)
}

// noteScope says that an answer leaves out some fleets and, if a request fails, what the others do with it.
func (ex *explainer) noteScope(q Question, all []Fleet) {
	if len(all) == len(ex.fleets) {
		return
	}
	ex.answer.Summary += fmt.Sprintf(" This is for gateway %s only.", q.Gateway)
	if ex.answer.Request == nil || ex.answer.Flows {
		return
	}
	q.Gateway = ""
	if whole, err := ex.Answer(q); err == nil && whole.Flows {
		best := whole.Request.Arrivals[0]
		ex.answer.Summary += fmt.Sprintf(" On gateway %s it %s.", best.Gateway, best.outcome())
	}
}

// outlook is that of the pools that the request is sent to, after those that forward auth asks.
func (a Arrival) outlook() outlook {
	o := outlookOf(a.Pools)
	for _, pool := range a.Auth {
		if share, cause := pool.failing(); cause != "" {
			o.share, o.causes = max(o.share, share), slices.Insert(o.causes, 0, authFailure(pool, cause))
		}
	}
	return o
}

func (a Arrival) state() State {
	switch {
	case a.Stop == nil:
		return a.outlook().state()
	case a.flows():
		return StateOK
	}
	return StateFailing
}

func (a Arrival) flows() bool { return a.Stop == nil || a.Stop.Location != "" }

// progress is higher the further a request gets.
func (a Arrival) progress() int {
	switch {
	case a.Stop == nil && !a.lacksCertificate && a.state() != StateFailing:
		return 5
	case a.Stop == nil:
		return 4
	case a.flows():
		return 3
	case a.Route != nil:
		return 2
	}
	return min(len(a.Losers), 1)
}

// outcome completes a sentence that starts with the request.
func (a Arrival) outcome() string {
	switch {
	case a.Stop == nil:
		return fmt.Sprintf("goes to %s, where %s", namesOf(a.Pools), describeServing(a.Pools...))
	case a.Stop.Location != "":
		return fmt.Sprintf("is redirected to %s (%d)", a.Stop.Location, a.Stop.Status)
	case a.Stop.Status == 0:
		return "is cut off: " + a.Stop.Reason
	}
	return fmt.Sprintf("is answered %d: %s", a.Stop.Status, a.Stop.Reason)
}
