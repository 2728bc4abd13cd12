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

// The script acts only on the requests that reach it. So it is in the chain twice: first of all, and after the access rules.
const (
	errorPageFilter     = "error_page"
	lateErrorPageFilter = "error_page_after_auth"
	errorPageName       = "an error page"
)

func init() {
	late := script(errorPageFilter)
	late.Name = lateErrorPageFilter
	install(0, errorPageName, script(errorPageFilter))
	register(routing.Kind[routing.ErrorPage]{
		Name: errorPageName, Stage: routing.ResponseStage, Role: routing.Tune, Calls: errorPageCall,
		Describe: func(s routing.ErrorPage) string {
			path, _, _ := strings.Cut(s.Target, "?")
			return fmt.Sprintf("replace an answer of %s by the error page %s", strings.Join(lists.Map(s.Statuses, routing.StatusRange.String), ", "), path)
		},
	}, configureErrorPages, late)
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
			outer = r.steps[:i]
			if slices.ContainsFunc(outer, mayAnswer) && !slices.ContainsFunc(r.steps[i:], mayAnswer) {
				filter = lateErrorPageFilter
			}
		}
		pages[filter] = append(pages[filter], errorPageSettings(page, r.ClusterOf(errorPageCall(page)), outer))
	}
	for filter, settings := range pages {
		r.enableScript(filter, table{"pages": settings, "key": filter, "buffer": r.BodyBuffer})
	}
}

// mayAnswer reports whether a step turns some requests away.
func mayAnswer(step routing.Step) bool { return routing.KindOf(step).Role >= routing.Limit }

// errorPageSettings describes a page to the script. The page keeps the response headers that the outer steps set.
func errorPageSettings(page routing.ErrorPage, cluster string, outer []routing.Step) table {
	span := func(r routing.StatusRange, to uint16) any {
		return table{"first": int(r.First), "last": int(r.Last), "to": int(to)}
	}
	kept := lists.Filter(routing.StepsOf[routing.SetHeader](outer), func(s routing.SetHeader) bool { return s.OnResponse })
	return table{
		"cluster": cluster, "target": page.Target,
		"statuses":        lists.Map(page.Statuses, func(r routing.StatusRange) any { return span(r, 0) }),
		"rewrites":        lists.Map(page.Rewrites, func(r routing.StatusRewrite) any { return span(r.From, r.To) }),
		"request_headers": setOf(page.RequestHeaders, strings.ToLower),
		"kept_headers":    setOf(kept, func(s routing.SetHeader) string { return strings.ToLower(s.Name) }),
	}
}
