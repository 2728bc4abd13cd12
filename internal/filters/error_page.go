package filters

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// The script acts only on the requests that reach it. So it is in the chain three times: first of all, before authentication, and after it.
const (
	errorPageFilter     = "error_page"
	authErrorPageFilter = "error_page_before_auth"
	lateErrorPageFilter = "error_page_after_auth"
)

func init() {
	for name, stage := range map[string]routing.Stage{errorPageFilter: 0, authErrorPageFilter: routing.AuthStage, lateErrorPageFilter: routing.BodyStage} {
		filter := script(errorPageFilter)
		filter.Name = name
		// With no kind, it is the first of its stage.
		install(stage, "", filter)
	}
	register(routing.Kind[routing.ErrorPage]{
		Name: "an error page", Stage: routing.ResponseStage, Role: routing.Tune, Calls: errorPageCall,
		Describe: func(s routing.ErrorPage) string {
			path, _, _ := strings.Cut(s.Target, "?")
			return fmt.Sprintf("replace an answer of %s by the error page %s", strings.Join(lists.Map(s.Statuses, routing.StatusRange.String), ", "), path)
		},
	}, configureErrorPages)
	routespec.Register("error_page", (*errorPageKeys).step)
}

func errorPageCall(s routing.ErrorPage) routing.Call { return routing.Call{To: s.To} }

// errorPageKeys are the keys under error_page.
type errorPageKeys struct {
	Service  string                `yaml:"service"`
	Statuses []routing.StatusRange `yaml:"statuses"`
	Path     string                `yaml:"path"`
}

func (k *errorPageKeys) step(scope routespec.Scope) (routing.ErrorPage, error) {
	service, err := scope.ServiceNamed(k.Service)
	page := routing.ErrorPage{To: routing.Destination{Service: service}, Statuses: k.Statuses, Target: cmp.Or(k.Path, "/{status}.html")}
	if len(page.Statuses) == 0 {
		page.Statuses = []routing.StatusRange{{First: 500, Last: 599}}
	}
	return page, cmp.Or(routing.Ensure(k.Service != "", "it needs error_page.service"), err)
}

func configureErrorPages(r *route, _ []routing.ErrorPage) {
	pages := map[string][]any{}
	for i, step := range r.steps {
		page, isPage := step.(routing.ErrorPage)
		if !isPage {
			continue
		}
		filter, outer := errorPageFilter, r.steps
		if page.InListedOrder {
			filter, outer = errorPageFilterBetween(r.steps[:i], r.steps[i:]), r.steps[:i]
		}
		pages[filter] = append(pages[filter], r.errorPageSettings(page, outer, filter == lateErrorPageFilter))
	}
	for filter, settings := range pages {
		r.enableScript(filter, table{"pages": settings, "key": filter, "buffer": r.BodyBuffer})
	}
}

// errorPageFilterBetween returns the filter that sees the answers of all inner steps, and of as few outer ones as can be.
func errorPageFilterBetween(outer, inner []routing.Step) string {
	answersBefore := func(steps []routing.Step, stage routing.Stage) bool {
		return slices.ContainsFunc(steps, func(step routing.Step) bool {
			return routing.KindOf(step).Role >= routing.Limit && routing.StageOf(step) < stage
		})
	}
	switch {
	case answersBefore(outer, routing.BodyStage) && !answersBefore(inner, routing.BodyStage):
		return lateErrorPageFilter
	case answersBefore(outer, routing.AuthStage) && !answersBefore(inner, routing.AuthStage):
		return authErrorPageFilter
	}
	return errorPageFilter
}

// errorPageSettings describes a page to the script. The page keeps the response headers that the outer steps set.
func (r *route) errorPageSettings(page routing.ErrorPage, outer []routing.Step, afterAuth bool) table {
	span := func(r routing.StatusRange, to uint16) any {
		return table{"first": int(r.First), "last": int(r.Last), "to": int(to)}
	}
	settings := table{
		"cluster": r.ClusterOf(errorPageCall(page)), "target": page.Target, "always": page.Always,
		"statuses":         lists.Map(page.Statuses, func(r routing.StatusRange) any { return span(r, 0) }),
		"rewrites":         lists.Map(page.Rewrites, func(r routing.StatusRewrite) any { return span(r.From, r.To) }),
		"request_headers":  setOf(page.RequestHeaders, strings.ToLower),
		"replaced_headers": replacedHeaders(r.steps, afterAuth),
		"kept_headers":     responseHeadersOf(outer),
	}
	if servers := page.To.Servers.List(); page.To.Upstream.HostIsAddress && len(servers) > 0 {
		settings["host"] = servers[0].Authority
	}
	if afterAuth {
		settings["user_header"] = routing.ChangesOf(r.steps).UserHeader
	}
	return settings
}

// responseHeadersOf returns the set of the response headers that some steps set.
func responseHeadersOf(steps []routing.Step) table {
	set := lists.Filter(routing.StepsOf[routing.SetHeader](steps), func(s routing.SetHeader) bool { return s.OnResponse })
	return setOf(set, func(s routing.SetHeader) string { return strings.ToLower(s.Name) })
}

// replacedHeaders returns the request headers that a page's service must not get as the client sent them, since the route's own
// service does not either. An empty value removes its header.
func replacedHeaders(steps []routing.Step, afterAuth bool) table {
	replaced := table{}
	for name, value := range routing.ChangesOf(steps).Headers {
		replaced[name] = value
	}
	for _, step := range steps {
		var names []string
		switch s := step.(type) {
		case routing.BasicAuth:
			replaced[strings.ToLower(s.UserHeader)] = ""
		case routing.ForwardAuth:
			names = s.ResponseHeaders
		case routing.JWT:
			names = lists.Map(s.ClaimHeaders, func(c routing.ClaimHeader) string { return c.Header })
		}
		// These two steps put their own values in the request at once.
		if !afterAuth {
			for _, name := range names {
				replaced[strings.ToLower(name)] = ""
			}
		}
	}
	return replaced
}
