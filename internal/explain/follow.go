package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// follow takes the request down the route that has won, through Envoy's filters in their order.
func (a *passage) follow() {
	a.Route = &a.winner.Route
	a.concernRoute(a.winner.Route)
	a.heedClient(a.winner.When)
	if a.winner.Patched {
		a.remark("The route has a patch, which is not taken into account.")
	}
	steps := routing.InEffectOrder(a.taken.Steps)
	a.Stop = a.runFilters(steps)
	if a.Stop == nil {
		a.Stop = a.ownAnswer()
	}
	if a.Stop == nil {
		a.Stop = a.forward()
	}
	if a.message.asStream && a.Stop != nil {
		a.Stop.Status = 0
	}
	a.Steps = a.describe(steps)
}

func (a *passage) heedClient(match routing.Match) {
	a.dependsOnClient = a.dependsOnClient || slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.ClientIP })
}

// runFilters returns the answer of the first of Envoy's filters that gives one itself, or nil.
func (a *passage) runFilters(steps []routing.Step) *Stop {
	a.message.Answered = a.taken.Answer.Status != 0
	for _, step := range steps {
		predict := routing.KindOf(step).Predict
		if predict == nil {
			continue
		}
		p := predict(step, a.message.Request)
		a.dependsOnClient = a.dependsOnClient || p.ByClient
		if p.Status != 0 {
			return &Stop{Status: p.Status, Location: p.Location, Reason: p.Reason}
		}
		if p.Assumption != "" {
			a.remark("%s", p.Assumption)
		}
	}
	return nil
}

// describe says what the winning route does, given its steps in the order in which they take effect.
func (a *passage) describe(steps []routing.Step) (words []string) {
	add := func(steps []routing.Step) {
		for _, step := range steps {
			if describe := routing.KindOf(step).Describe; describe != nil && describe(step) != "" {
				words = appendNew(words, describe(step))
			}
		}
	}
	switch a.winner.TLS {
	case routing.PassTLS:
		words = append(words, "pass TLS on as it is")
	case routing.TerminateTLS:
		words = append(words, "end TLS")
	}
	// The path is rewritten once the request has passed the filters.
	filters := 0
	for filters < len(steps) && routing.StageOf(steps[filters]) < routing.ResponseStage {
		filters++
	}
	add(steps[:filters])
	if path := a.taken.Path.Apply(a.message.Path); path != a.message.Path && a.taken.Answer.Status == 0 {
		words = append(words, fmt.Sprintf("rewrite the path %s to %s", a.message.Path, path))
	}
	add(steps[filters:])
	return words
}

var port = regexp.MustCompile(`:\d+$`)

func (a *passage) ownAnswer() *Stop {
	answer, m := a.taken.Answer, a.message
	stop := &Stop{Status: int(answer.Status), Reason: "the route redirects"}
	switch {
	case answer.Scheme != "" && answer.Port != 0:
		stop.Location = fmt.Sprintf("%s://%s:%d%s", answer.Scheme, port.ReplaceAllString(m.Authority, ""), answer.Port, m.Target())
	case answer.Scheme != "":
		stop.Location = answer.Scheme + "://" + m.Authority + m.Target()
	case len(answer.Location) > 0:
		stop.Location = a.fill(answer.Location)
	case a.taken.Ambiguous:
		stop.Reason = "it is so spelt that a service could read it as a request that an access rule is for"
	case answer.Status == http.StatusMisdirectedRequest:
		stop.Reason = "a TCP route has that host, so the client needs a connection with its server name"
	case answer.Status == http.StatusBadRequest:
		stop.Reason = "its path would climb above the prefix that is stripped"
	case answer.Status == http.StatusNotImplemented:
		stop.Reason = "it needs two rewrites of its path that Envoy cannot make in one step"
	case answer.Status != 0 || len(a.taken.To) == 0:
		stop.Status = cmp.Or(stop.Status, http.StatusNotFound)
		stop.Reason = fmt.Sprintf("route %s has it, and %s", a.winner.Name, cmp.Or(a.winner.Reason, "it forwards no such request"))
	default:
		return nil
	}
	return stop
}

func (a *passage) fill(template routing.Template) string {
	m := a.message
	facts := map[routing.Fact]string{
		routing.RequestHost: m.Authority, routing.RequestPath: m.Path, routing.RequestTarget: m.Target(),
		routing.RequestScheme: strings.Join(m.Header("x-forwarded-proto"), ","), routing.ClientAddress: m.Client.String(),
		routing.ListenerPort: strconv.Itoa(int(a.entrance.Address.Port())),
	}
	var text strings.Builder
	for _, fragment := range template {
		text.WriteString(fragment.Text + facts[fragment.Fact])
	}
	return text.String()
}

func (a *passage) forward() *Stop {
	onward := a.rewritten()
	if !onward.asStream {
		a.Host, a.Path = onward.Authority, onward.Target()
	}
	var stops []*Stop
	for _, to := range a.taken.To {
		pool, admission := a.poolOf(to, onward)
		switch a.Pools = append(a.Pools, pool); {
		case pool.serving() == 0:
			stops = append(stops, &Stop{Status: http.StatusServiceUnavailable, Reason: fmt.Sprintf("it goes to %s, where %s", pool.Name, tally(pool))})
		case pool.refuses():
			stops = append(stops, &Stop{Status: cmp.Or(admission.Status, http.StatusServiceUnavailable), Reason: fmt.Sprintf("%s refuses the gateway, as %s", pool.Name, admission.Rule)})
		case !admission.Allowed:
			a.remark("Some instances of %s refuse the gateway.", pool.Name)
		}
	}
	if len(stops) == len(a.taken.To) {
		return stops[0]
	}
	for _, stop := range stops {
		a.remark("A share of the traffic fails: %s.", stop.Reason)
	}
	return nil
}

// rewritten is the request as it leaves the gateway.
func (a *passage) rewritten() *message {
	m := a.message.clone()
	if m.Path = a.taken.Path.Apply(m.Path); a.taken.To[0].HostIsAddress {
		m.Authority = ""
	}
	for _, step := range a.taken.Steps {
		switch s := step.(type) {
		case routing.RewriteHost:
			m.Authority = s.Host
		case routing.SetHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				if delete(m.Headers, name); len(s.Value) > 0 {
					m.Headers[name] = []string{a.fill(s.Value)}
				}
			}
		case routing.AddHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				m.Headers[name] = append(slices.Clip(m.Headers[name]), a.fill(s.Value))
			}
		}
	}
	return m
}
