package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// follow takes the request down the lane that has won, through Envoy's filters in their order.
func (a *passage) follow() {
	a.Route = &a.winner.Route
	a.concernRoute(a.winner.Route)
	a.heedClient(a.winner.When)
	if a.winner.Patched {
		a.remark("The route has a patch, which is not taken into account.")
	}
	for _, filter := range []func() *Stop{a.addressLists, a.regexRedirects, a.preflight, a.basicAuth, a.forwardAuth, a.bodyLimits, a.ownAnswer, a.forward} {
		if a.Stop = filter(); a.Stop != nil {
			break
		}
	}
	if a.message.asStream && a.Stop != nil {
		a.Stop.Status = 0
	}
	a.Steps = a.describeSteps()
}

func (a *passage) heedClient(match routing.Match) {
	a.dependsOnClient = a.dependsOnClient || slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.ClientIP })
}

func (a *passage) addressLists() *Stop {
	for _, list := range routing.StepsOf[routing.AllowIPs](a.taken.Steps) {
		a.dependsOnClient = true
		for _, ip := range a.message.addressesAt(list.Depth) {
			if within(ip, list.Ranges) == list.Deny {
				return &Stop{Status: http.StatusForbidden, Reason: fmt.Sprintf("client %s is %s", ip, map[bool]string{true: "on the route's deny list", false: "not on the route's allow list"}[list.Deny])}
			}
		}
	}
	return nil
}

// addressesAt lists the IPs that an address list of some depth tests.
func (m *message) addressesAt(depth int) (ips []netip.Addr) {
	switch depth {
	case 0:
		return []netip.Addr{m.peer}
	case routing.EveryDepth:
		for entry := range strings.SplitSeq(strings.Join(m.sentFor, ","), ",") {
			if ip, err := netip.ParseAddr(strings.TrimSpace(entry)); err == nil {
				ips = append(ips, ip.Unmap())
			}
		}
		return ips
	}
	return []netip.Addr{m.client}
}

func (a *passage) bodyLimits() *Stop {
	length, _ := strconv.ParseInt(strings.Join(a.message.header("content-length"), ""), 10, 64) // Without one, there is taken to be no body.
	for _, limit := range routing.StepsOf[routing.LimitBody](a.taken.Steps) {
		if length > limit.Max {
			return &Stop{Status: http.StatusRequestEntityTooLarge, Reason: fmt.Sprintf("its body has more than the route's limit of %d bytes", limit.Max)}
		}
	}
	return nil
}

// maxMetadata is the length from which Envoy's filters cannot hand a text to the next.
const maxMetadata = 8 << 10

func urlTooLong(step string) *Stop {
	return &Stop{Status: http.StatusRequestURITooLong, Reason: "its URL is too long for " + step}
}

func (a *passage) forwardAuth() *Stop {
	for _, auth := range routing.StepsOf[routing.ForwardAuth](a.taken.Steps) {
		if edit := auth.Changes.Path; edit != (routing.PathEdit{}) && len(edit.Apply(a.message.path)) >= maxMetadata {
			return urlTooLong("forward auth after a rewrite")
		}
		a.remark("Forward auth is taken to admit the request.")
	}
	return nil
}

func (a *passage) regexRedirects() *Stop {
	for _, redirect := range routing.StepsOf[routing.RedirectRegex](a.taken.Steps) {
		seen := a.message.clone()
		seen.authority, seen.path = cmp.Or(redirect.Changes.Host, seen.authority), redirect.Changes.Path.Apply(seen.path)
		url := seen.url()
		location := redirect.Rewrite().Apply(url)
		isRewritten := redirect.Changes.Path != routing.PathEdit{}
		if location != url && len(location) >= maxMetadata || isRewritten && max(len(seen.path), len(seen.query)) >= maxMetadata {
			return urlTooLong("a redirect by regular expression")
		}
		if location != url {
			status := redirect.Status.Other
			if a.message.method == http.MethodGet {
				status = redirect.Status.Get
			}
			return &Stop{Status: int(status), Location: location, Reason: fmt.Sprintf("the URL matches %q", redirect.Regex)}
		}
	}
	return nil
}

func (a *passage) preflight() *Stop {
	m := a.message
	isPreflight := m.method == http.MethodOptions && len(m.header("origin")) > 0 && len(m.header("access-control-request-method")) > 0
	if isPreflight && a.taken.Answer.Status == 0 && len(routing.StepsOf[routing.CORS](a.taken.Steps)) > 0 {
		return &Stop{Status: http.StatusOK, Reason: "the gateway answers CORS preflights itself"}
	}
	return nil
}

// basicAuth never tries the password, or the admin API would be a way to guess it.
func (a *passage) basicAuth() *Stop {
	if len(routing.StepsOf[routing.BasicAuth](a.taken.Steps)) == 0 {
		return nil
	}
	if !slices.ContainsFunc(a.message.header("authorization"), func(value string) bool { return strings.HasPrefix(value, "Basic") }) {
		return &Stop{Status: http.StatusUnauthorized, Reason: "the route asks for a password, and the request has none"}
	}
	a.remark("The password is taken to be right.")
	return nil
}

var port = regexp.MustCompile(`:\d+$`)

func (a *passage) ownAnswer() *Stop {
	answer, m := a.taken.Answer, a.message
	stop := &Stop{Status: int(answer.Status), Reason: "the route redirects"}
	switch {
	case answer.Scheme != "" && answer.Port != 0:
		stop.Location = fmt.Sprintf("%s://%s:%d%s", answer.Scheme, port.ReplaceAllString(m.authority, ""), answer.Port, m.target())
	case answer.Scheme != "":
		stop.Location = answer.Scheme + "://" + m.authority + m.target()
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
		routing.RequestHost: m.authority, routing.RequestPath: m.path, routing.RequestTarget: m.target(),
		routing.RequestScheme: strings.Join(m.header("x-forwarded-proto"), ","), routing.ClientAddress: m.client.String(),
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
		a.Host, a.Path = onward.authority, onward.target()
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
	if m.path = a.taken.Path.Apply(m.path); a.taken.To[0].HostIsAddress {
		m.authority = ""
	}
	for _, step := range a.taken.Steps {
		switch s := step.(type) {
		case routing.RewriteHost:
			m.authority = s.Host
		case routing.SetHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				if delete(m.headers, name); len(s.Value) > 0 {
					m.headers[name] = []string{a.fill(s.Value)}
				}
			}
		case routing.AddHeader:
			if name := strings.ToLower(s.Name); !s.OnResponse {
				m.headers[name] = append(slices.Clip(m.headers[name]), a.fill(s.Value))
			}
		}
	}
	return m
}
