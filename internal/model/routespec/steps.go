package routespec

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// stepList collects the valid steps of a route, and notes the others as mistakes.
type stepList struct {
	*compiler
	isTCP bool
	steps []routing.Step
}

func (l *stepList) add(section string, step routing.Step, errs ...error) {
	errs = append(errs, routing.ValidateSteps(step), routing.Ensure(len(l.steps) < routing.MaxSteps, "the route has too many steps"))
	if l.check(section, errs...) {
		l.steps = append(l.steps, step)
	}
}

// addRegistered adds the steps of the registered keys whose stages are from first to last.
func (l *stepList) addRegistered(s Steps, first, last routing.Stage) {
	for _, key := range stepKeys {
		if value := s.Registered.value(key.field.Name); isSet(value) && first <= key.kind.Stage && key.kind.Stage <= last {
			step, err := key.compile(value, l.Scope)
			if !l.isTCP || routing.SuitsTCP(step) {
				l.add(key.field.Name, step, err)
			}
		}
	}
}

func (l *stepList) addMiddlewares(s Steps) {
	for _, name := range s.Middlewares {
		l.add("middlewares", routing.Use{Middleware: routing.Name{Name: name}})
	}
}

// tcpSteps lists the steps that a TCP route can take. [Route.Compile] reports the guards that it cannot.
func (c *compiler) tcpSteps(s Steps) []routing.Step {
	l := &stepList{compiler: c, isTCP: true}
	l.addRegistered(s, routing.AddressStage, routing.RouterStage)
	l.addMiddlewares(s)
	return l.steps
}

// httpSteps lists a route's steps in the order that the manual promises. It matters because a redirect
// skips the steps after it. ownPath is the prefix that the route matches, and empty if there is no single one.
func (c *compiler) httpSteps(s Steps, ownPath Prefix) []routing.Step {
	l := &stepList{compiler: c}
	l.addRegistered(s, routing.AddressStage, routing.AddressStage)
	// This precedes whatever asks for a password.
	if s.RedirectToHTTPS.Enabled {
		status := routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect}
		l.add("redirect_to_https", routing.RedirectScheme{Scheme: "https", Port: uint16(s.RedirectToHTTPS.Port), Status: status})
	}
	// Of two steps for a response's header the earlier counts, and a route's own should beat a middleware's.
	l.addHeaders("response_headers", s.ResponseHeaders, true)
	l.addMiddlewares(s)
	l.addRegistered(s, routing.AddressStage+1, routing.ResponseStage-1)
	l.addRedirect(s.Redirect)
	if s.Respond != nil {
		l.add("respond", routing.Respond{Status: cmp.Or(s.Respond.Status, http.StatusOK), Body: s.Respond.Body})
	}
	l.addRewrites(s, ownPath)
	l.addHeaders("request_headers", s.RequestHeaders, false)
	l.addRegistered(s, routing.ResponseStage, routing.ResponseStage)
	l.addTimeoutsAndRetries(s)
	l.addRegistered(s, routing.RouterStage, routing.RouterStage)
	if s.MaxRequests > 0 {
		l.add("max_requests", routing.LimitConcurrency{Max: s.MaxRequests})
	}
	return l.steps
}

func (l *stepList) addRedirect(r *Redirect) {
	if r == nil {
		return
	}
	status := routing.RedirectStatus{Get: cmp.Or(r.Status, http.StatusFound), Other: cmp.Or(r.Status, http.StatusTemporaryRedirect)}
	if r.Regex != "" {
		l.add("redirect", routing.RedirectRegex{Regex: string(r.Regex), Replacement: string(r.To), Status: status},
			routing.Ensure(r.To != "", "it needs redirect.to"))
		return
	}
	isLocation := strings.HasPrefix(string(r.To), "/") || strings.Contains(string(r.To), "://")
	l.add("redirect", routing.Redirect{Location: r.To.template(), Status: status},
		routing.Ensure(isLocation, "it needs redirect.to, a URL with its scheme or a path"))
}

func (l *stepList) addRewrites(s Steps, ownPath Prefix) {
	prefix := s.StripPrefix.Prefix
	if s.StripPrefix.OwnPath {
		l.check("strip_prefix", routing.Ensure(ownPath != "", "there is no path beside it to strip: give the prefix in place of true"))
		prefix = ownPath
	}
	if prefix != "" && prefix != "/" {
		l.add("strip_prefix", routing.StripPrefix{Prefixes: []string{string(prefix)}})
	}
	switch {
	case s.ReplacePathRegex != "":
		l.add("replace_path_regex", routing.ReplaceRegex{Regex: string(s.ReplacePathRegex), Replacement: string(s.ReplacePath)},
			routing.Ensure(s.ReplacePath != "", "it needs replace_path, to put in place of what it matches"))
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

func (l *stepList) addTimeoutsAndRetries(s Steps) {
	var timeout routing.Timeout
	if l.check("timeout", routing.ValidateSteps(routing.Timeout{Request: s.Timeout})) {
		timeout.Request = s.Timeout
	}
	if l.check("idle_timeout", routing.ValidateSteps(routing.Timeout{Idle: s.IdleTimeout})) {
		timeout.Idle = s.IdleTimeout
	}
	if timeout != (routing.Timeout{}) {
		l.add("timeout", timeout)
	}
	if s.Retry != nil {
		l.add("retry", *s.Retry, routing.Ensure(s.Retry.Attempts > 0, "it needs retry.attempts"))
	}
}
