package routespec

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/routing"
)

// stepList takes in only valid steps.
type stepList struct {
	*compiler
	steps []routing.Step
}

func (l *stepList) add(section string, step routing.Step, errs ...error) {
	if l.ok(section, append(errs, routing.ValidateSteps(step), unless(len(l.steps) < routing.MaxSteps, "the route has too many steps"))...) {
		l.steps = append(l.steps, step)
	}
}

func (c *compiler) tcpSteps(s Steps) []routing.Step {
	l := &stepList{compiler: c}
	l.addAddressLists(s)
	l.addMiddlewares(s)
	return l.steps
}

// httpSteps has the order that docs/reference/gateways.md promises. ownPath is empty if there is no single prefix.
func (c *compiler) httpSteps(s Steps, ownPath Prefix) []routing.Step {
	l := &stepList{compiler: c}
	l.addAddressLists(s)
	// This precedes whatever asks for a password.
	if s.RedirectToHTTPS.Enabled {
		status := routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect}
		l.add("redirect_to_https", routing.RedirectScheme{Scheme: "https", Port: uint16(s.RedirectToHTTPS.Port), Status: status})
	}
	// Of two steps for a response's header the earlier counts, and a route's own should beat a middleware's.
	l.addHeaders("response_headers", s.ResponseHeaders, true)
	l.addMiddlewares(s)
	l.addGuards(s)
	l.addRedirect(s.Redirect)
	l.addRewrites(s, ownPath)
	l.addHeaders("request_headers", s.RequestHeaders, false)
	l.addTuning(s)
	return l.steps
}

func (l *stepList) addAddressLists(s Steps) {
	if s.IPAllow != nil {
		l.add("ip_allow", routing.AllowIPs{Ranges: prefixes(s.IPAllow), Depth: routing.TrustedDepth})
	}
	if s.IPDeny != nil {
		l.add("ip_deny", routing.AllowIPs{Ranges: prefixes(s.IPDeny), Depth: routing.TrustedDepth, Deny: true})
	}
}

func (l *stepList) addMiddlewares(s Steps) {
	for _, name := range s.Middlewares {
		l.add("middlewares", routing.Use{Middleware: routing.Name{Name: name}})
	}
}

func (l *stepList) addGuards(s Steps) {
	if r := s.RateLimit; r != nil {
		l.add("rate_limit", routing.RateLimit{
			Requests: r.Requests, Per: cmp.Or(r.Per, time.Second), Burst: cmp.Or(r.Burst, r.Requests), PerClient: r.PerClient, PerHeader: r.PerHeader,
		}, unless(r.Requests > 0, "it needs rate_limit.requests"), unless(!r.PerClient || r.PerHeader == "", "it counts either per_client or per_header"))
	}
	if c := s.CORS; c != nil {
		step := routing.CORS{Origins: c.Origins, Methods: c.Methods, Headers: c.Headers, ExposeHeaders: c.ExposeHeaders, Credentials: c.Credentials, MaxAge: c.MaxAge}
		if c.OriginRegex != "" {
			step.OriginRegexes = []string{string(c.OriginRegex)}
		}
		l.add("cors", step, unless(!c.Credentials || !slices.Contains(c.Origins, "*"), "credentials for every origin would let any site act as its visitor: list the origins"))
	}
	if b := s.BasicAuth; b != nil {
		step := routing.BasicAuth{RemoveHeader: !b.KeepCredentials, UserHeader: b.UserHeader}
		for _, user := range b.Users {
			step.Users = append(step.Users, routing.User(user))
		}
		l.add("basic_auth", step)
	}
	if f := s.ForwardAuth; f != nil {
		service, err := l.service(f.Service)
		tls := routing.UpstreamTLS{Enabled: f.TLS.Enabled, SkipVerify: f.TLS.SkipVerify}
		l.add("forward_auth", routing.ForwardAuth{
			To:   routing.Destination{Service: service, Upstream: routing.Upstream{TLS: tls}},
			Host: cmp.Or(f.Host, service.Name), Path: cmp.Or(f.Path, "/"), RequestHeaders: f.RequestHeaders, ResponseHeaders: f.ResponseHeaders,
		}, unless(f.Service != "", "it needs forward_auth.service"), err)
	}
}

func (l *stepList) addRedirect(r *Redirect) {
	if r == nil {
		return
	}
	status := routing.RedirectStatus{Get: cmp.Or(r.Status, http.StatusFound), Other: cmp.Or(r.Status, http.StatusTemporaryRedirect)}
	if r.Regex != "" {
		l.add("redirect", routing.RedirectRegex{Regex: string(r.Regex), Replacement: string(r.To), Status: status}, unless(r.To != "", "it needs redirect.to"))
		return
	}
	l.add("redirect", routing.Redirect{Location: r.To.template(), Status: status},
		unless(strings.HasPrefix(string(r.To), "/") || strings.Contains(string(r.To), "://"), "it needs redirect.to, a URL with its scheme or a path"))
}

func (l *stepList) addRewrites(s Steps, ownPath Prefix) {
	prefix := s.StripPrefix.Prefix
	if s.StripPrefix.OwnPath && l.ok("strip_prefix", unless(ownPath != "", "there is no path beside it to strip: give the prefix in place of true")) {
		prefix = ownPath
	}
	if prefix != "" && prefix != "/" {
		l.add("strip_prefix", routing.StripPrefix{Prefixes: []string{string(prefix)}})
	}
	switch {
	case s.ReplacePathRegex != "":
		l.add("replace_path_regex", routing.ReplaceRegex{Regex: string(s.ReplacePathRegex), Replacement: string(s.ReplacePath)},
			unless(s.ReplacePath != "", "it needs replace_path, to put in place of what it matches"))
	case s.ReplacePath != "":
		l.add("replace_path", routing.ReplacePath{Path: string(s.ReplacePath)})
	}
	if s.AddPrefix != "" && s.AddPrefix != "/" {
		l.add("add_prefix", routing.AddPrefix{Prefix: string(s.AddPrefix)})
	}
	if s.RewriteHost != "" {
		l.add("rewrite_host", routing.RewriteHost{Host: string(s.RewriteHost)})
	}
}

func (l *stepList) addHeaders(section string, headers *Headers, onResponse bool) {
	if headers == nil {
		return
	}
	values := map[string]Text{}
	for _, name := range headers.Remove {
		values[strings.ToLower(name)] = ""
	}
	for _, name := range slices.Sorted(maps.Keys(headers.Set)) {
		values[strings.ToLower(name)] = headers.Set[name]
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		l.add(section, routing.SetHeader{OnResponse: onResponse, Name: name, Value: values[name].template()})
	}
}

func (l *stepList) addTuning(s Steps) {
	if s.Compress {
		l.add("compress", routing.Compress{})
	}
	var timeout routing.Timeout
	if l.ok("timeout", routing.ValidateSteps(routing.Timeout{Request: s.Timeout})) {
		timeout.Request = s.Timeout
	}
	if l.ok("idle_timeout", routing.ValidateSteps(routing.Timeout{Idle: s.IdleTimeout})) {
		timeout.Idle = s.IdleTimeout
	}
	if timeout != (routing.Timeout{}) {
		l.add("timeout", timeout)
	}
	if s.Retry != nil {
		l.add("retry", routing.Retry{Attempts: s.Retry.Attempts, Pause: s.Retry.Pause, Statuses: s.Retry.Statuses}, unless(s.Retry.Attempts > 0, "it needs retry.attempts"))
	}
	if c := s.Sticky; c != nil {
		l.add("sticky", routing.Sticky{Cookie: c.Cookie, Path: c.Path, Domain: c.Domain, MaxAge: c.MaxAge, Secure: c.Secure, SameSite: string(c.SameSite)},
			unless(c.Cookie != "", "it needs sticky.cookie"))
	}
	if s.MaxRequests > 0 {
		l.add("max_requests", routing.LimitConcurrency{Max: s.MaxRequests})
	}
}
