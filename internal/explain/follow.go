package explain

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// follow takes the request through the winning route's filters, in Envoy's order, and on to its instances.
func (t *trace) follow() {
	t.Route = &t.winner.Route
	t.involveRoute(t.winner.Route)
	t.noteClientCondition(t.winner.When)
	if draw := lists.Find(t.winner.When, func(c routing.Condition) bool { return c.Subject == routing.Draw }); draw.Subject == routing.Draw {
		t.noteArrival("This holds if %s. Other requests go to the other parts of the weighted service.", draw)
	}
	if t.winner.Patched {
		t.noteArrival("The route has a patch, which is not taken into account.")
	}
	steps := routing.InEffectOrder(t.taken.Steps)
	t.Stop = t.runFilters(steps)
	if t.Stop == nil {
		t.Stop = t.ownAnswer()
	}
	if t.Stop == nil {
		t.Stop = t.forward()
	}
	if t.message.asTCP && t.Stop != nil {
		t.Stop.Status = 0
	}
	t.Steps = t.describe(steps)
}

// noteClientCondition records that the answer depends on the client, if a match tests its address.
func (t *trace) noteClientCondition(match routing.Match) {
	if slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.ClientIP }) {
		t.dependsOnClient = true
	}
}

// runFilters returns the answer of the first of Envoy's filters that gives one itself, or nil.
func (t *trace) runFilters(steps []routing.Step) *Stop {
	t.message.Answered = t.taken.Answer.Status != 0
	for _, step := range steps {
		if _, asks := step.(routing.ForwardAuth); asks && len(t.Auth) == 0 {
			if stop := t.askAuth(); stop != nil {
				return stop
			}
		}
		predict := routing.KindOf(step).Predict
		if predict == nil {
			continue
		}
		p := predict(step, t.message.Request)
		t.dependsOnClient = t.dependsOnClient || p.ByClient
		if p.Status != 0 {
			return &Stop{Status: p.Status, Location: p.Location, Reason: p.Reason}
		}
		if p.Assumption != "" {
			t.noteArrival("%s", p.Assumption)
		}
	}
	return nil
}

// askAuth lists the pools that the route's forward auths ask. It says why if one of them cannot answer.
func (t *trace) askAuth() *Stop {
	for _, to := range t.taken.Auth {
		pool, _ := t.poolOf(to, t.message, origin{})
		t.Auth = append(t.Auth, pool)
		if pool.serving() == 0 {
			return &Stop{Status: http.StatusServiceUnavailable, Reason: authFailure(pool, describeServing(pool))}
		}
	}
	return nil
}

// describe says what the winning route does, given its steps in the order in which they take effect.
func (t *trace) describe(steps []routing.Step) (words []string) {
	switch t.winner.TLS {
	case routing.PassTLS:
		words = append(words, "pass TLS on as it is")
	case routing.TerminateTLS:
		words = append(words, "end TLS")
	}
	describeEach := func(steps []routing.Step) {
		for _, step := range steps {
			if describe := routing.KindOf(step).Describe; describe != nil && describe(step) != "" {
				words = lists.AppendNew(words, describe(step))
			}
		}
	}
	// The path is rewritten once the request has passed the filters.
	filters := 0
	for filters < len(steps) && routing.StageOf(steps[filters]) < routing.ResponseStage {
		filters++
	}
	describeEach(steps[:filters])
	if path := t.taken.Path.Apply(t.message.Path); path != t.message.Path && t.taken.Answer.Status == 0 {
		words = append(words, fmt.Sprintf("rewrite the path %s to %s", t.message.Path, path))
	}
	describeEach(steps[filters:])
	return words
}

var portSuffix = regexp.MustCompile(`:\d+$`)

// ownAnswer returns the answer that the route gives itself, or nil if it forwards the request.
func (t *trace) ownAnswer() *Stop {
	answer, m := t.taken.Answer, t.message
	stop := &Stop{Status: int(answer.Status), Reason: "the route redirects"}
	switch {
	case answer.Scheme != "" && answer.Port != 0:
		stop.Location = fmt.Sprintf("%s://%s:%d%s", answer.Scheme, portSuffix.ReplaceAllString(m.Authority, ""), answer.Port, m.Target())
	case answer.Scheme != "":
		stop.Location = answer.Scheme + "://" + m.Authority + m.Target()
	case len(answer.Location) > 0:
		stop.Location = t.fill(answer.Location)
	case answer.Fixed:
		stop.Reason = fmt.Sprintf("route %s gives that answer itself", t.winner.Name)
	case answer.Thumbprint != "":
		stop.Reason = "it is an ACME challenge, which the gateway answers itself"
	case t.taken.Ambiguous:
		stop.Reason = "it is so spelt that a service could read it as a request that an access rule is for"
	case answer.Status != 0 && t.refusedByAddress():
		t.dependsOnClient, stop.Reason = true, fmt.Sprintf("client %s is turned away by the route's address list", m.Peer)
	case answer.Status == http.StatusMisdirectedRequest && t.winner.Name != listenerMisdirected:
		stop.Reason = "its server name has other TLS options than the route"
	case answer.Status == http.StatusMisdirectedRequest:
		stop.Reason = "a TCP route has that host, so the client needs a connection with its server name"
	case answer.Status == http.StatusBadRequest:
		stop.Reason = "its path would climb above the prefix that is stripped"
	case answer.Status == http.StatusNotImplemented:
		stop.Reason = "it needs two rewrites of its path that Envoy cannot make in one step"
	case answer.Status != 0 || len(t.taken.To) == 0:
		stop.Status = cmp.Or(stop.Status, http.StatusNotFound)
		stop.Reason = fmt.Sprintf("route %s has it, and %s", t.winner.Name, cmp.Or(t.winner.Reason, "it forwards no such request"))
	default:
		return nil
	}
	return stop
}

// refusedByAddress reports whether the case that the request meets has a condition on the client that its route's match lacks.
func (t *trace) refusedByAddress() bool {
	onClient := func(c routing.Condition) bool { return c.Subject == routing.ClientIP }
	return len(lists.Filter(t.taken.When, onClient)) > len(lists.Filter(t.winner.When, onClient))
}

// fill returns the text of a template for the request.
func (t *trace) fill(template routing.Template) string {
	m := t.message
	return template.Fill(map[routing.Fact]string{
		routing.RequestHost: m.Authority, routing.RequestPath: m.Path, routing.RequestTarget: m.Target(),
		routing.RequestScheme: strings.Join(m.Header("x-forwarded-proto"), ","), routing.ClientAddress: m.Client.String(),
		routing.ClientAddressAndPort: net.JoinHostPort(m.Client.String(), "PORT"),
		routing.ListenerPort:         strconv.Itoa(int(t.at.Address.Port())),
	})
}

// forward lists the pools that the request may go to. It says why if none of them takes it.
func (t *trace) forward() *Stop {
	onward := t.rewritten()
	if !onward.asTCP {
		t.Host, t.Path = onward.Authority, onward.Target()
	}
	var stops []*Stop
	for _, to := range t.taken.To {
		pool, admission := t.poolOf(to, onward, originOf(t.winner.Route))
		t.Pools = append(t.Pools, pool)
		switch {
		case pool.serving() == 0:
			stops = append(stops, &Stop{Status: http.StatusServiceUnavailable, Reason: goesTo(pool, describeServing(pool))})
		case pool.refuses():
			reason := fmt.Sprintf("%s refuses the gateway, as %s", pool.Title(), admission.Rule)
			stops = append(stops, &Stop{Status: cmp.Or(admission.Status, http.StatusServiceUnavailable), Reason: reason})
		}
	}
	if len(stops) == len(t.taken.To) {
		return stops[0]
	}
	return nil
}

// rewritten returns the request as it leaves the gateway.
func (t *trace) rewritten() *message {
	m := t.message.clone()
	m.Path = t.taken.Path.Apply(m.Path)
	if t.taken.To[0].HostIsAddress {
		m.Authority = ""
	}
	for _, step := range t.taken.Steps {
		switch s := step.(type) {
		case routing.RewriteHost:
			m.Authority = s.Host
		case routing.SetHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				delete(m.Headers, name)
				if len(s.Value) > 0 {
					m.Headers[name] = []string{t.fill(s.Value)}
				}
			}
		case routing.AddHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				m.Headers[name] = append(slices.Clip(m.Headers[name]), t.fill(s.Value))
			}
		}
	}
	return m
}
