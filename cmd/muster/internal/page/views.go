package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/text/suggest"
)

// These return the page of each list that the visit asks for.

func (v *visit) Services() listing[*service]     { return serviceRows.page(v, v.services) }
func (v *visit) Instances() listing[instance]    { return instanceRows.page(v, v.instances) }
func (v *visit) Routes() listing[explain.Route]  { return routeRows.page(v, v.routes) }
func (v *visit) Proxies() listing[admin.Proxy]   { return proxyRows.page(v, v.proxies) }
func (v *visit) Problems() listing[problem]      { return problemRows.page(v, v.problems) }
func (v *visit) Changes() listing[journal.Entry] { return changeRows.page(v, v.changes) }

// excerpts are the lists of a view that has several.
type excerpts struct {
	Services  listing[*service]
	Instances listing[instance]
	Routes    listing[explain.Route]
	Proxies   listing[admin.Proxy]
	Problems  listing[problem]
	Changes   listing[journal.Entry]
}

// Search returns an excerpt of the matches in every list.
func (v *visit) Search() excerpts {
	return excerpts{
		serviceRows.found(v, v.services), instanceRows.found(v, v.instances), routeRows.found(v, v.routes),
		proxyRows.found(v, v.proxies), problemRows.found(v, v.problems), changeRows.found(v, v.changes),
	}
}

// Latest returns the first problems and changes, for the overview.
func (v *visit) Latest() excerpts {
	return excerpts{Problems: problemRows.excerpt(v.problems, ""), Changes: changeRows.excerpt(v.changes, "")}
}

// concern is a line at the top of the overview.
type concern struct {
	Tone       tone
	Text, Link string
}

// Concerns lists what needs a look, the worst first.
func (v *visit) Concerns() (concerns []concern) {
	for _, s := range v.Sources {
		if s.Error != "" {
			concerns = append(concerns, concern{bad, s.Name + " cannot be read", link("problems", "q", s.Name)})
		}
		if s.Held > 0 {
			concerns = append(concerns, concern{warn, plural(s.Held, "removal") + " of " + s.Name + " held back", link("problems", "q", s.Name)})
		}
	}
	count := func(t tone, number int, noun, rest, view string) {
		if number > 0 {
			concerns = append(concerns, concern{t, plural(number, noun) + rest, link(view, "only", "trouble")})
		}
	}
	count(bad, v.Tally.Services.Bad, "service", " with no instance serving", "services")
	count(bad, v.Tally.Proxies.Bad, "proxy", " with a rejected update", "proxies")
	count(bad, v.Tally.Routes.Bad, "route", " not forwarding", "routes")
	count(bad, v.Tally.Problems.Bad, "error", "", "problems")
	count(warn, len(lists.Filter(v.proxies, func(p admin.Proxy) bool { return p.NeedsRestart })), "proxy", " to restart", "proxies")
	count(warn, v.Tally.Problems.Warn, "warning", "", "problems")
	return concerns
}

// serviceDetails is all that is known of one service.
type serviceDetails struct {
	excerpts
	Service     *service
	Explanation *explanation
	Backends    []backend
}

// backend is a pool that another tool's tags put a service's instances in.
type backend struct {
	Name, Gateway string
	Instances     listing[instance]
}

// ServiceDetails returns the details of the service that the query names, or nil if it is not registered.
func (v *visit) ServiceDetails() *serviceDetails {
	s := v.byName[v.Param("name")]
	if s == nil {
		return nil
	}
	d := &serviceDetails{Service: s, Explanation: v.explain(explain.Question{About: []string{s.Name}})}
	d.Instances = instanceRows.page(v, instancesOf(s.Name, s.Endpoints))
	d.Routes = routeRows.excerpt(lists.Filter(v.routes, func(r explain.Route) bool {
		return r.Origin.Service == s.Name || slices.Contains(destinations(r), s.Name)
	}), s.Name)
	d.Proxies = proxyRows.excerpt(lists.Filter(v.proxies, func(p admin.Proxy) bool { return v.byName[p.Service] == s }), s.Name)
	d.Problems = problemRows.excerpt(lists.Filter(v.problems, func(p problem) bool { return p.Service == s.Name }), s.Name)
	d.Changes = changeRows.excerpt(lists.Filter(v.changes, func(e journal.Entry) bool { return e.Service == s.Name }), s.Name)
	for _, b := range s.Backends {
		d.Backends = append(d.Backends, backend{b.Name.String(), b.Fleet, instanceRows.excerpt(instancesOf(s.Name, b.Endpoints), s.Name)})
	}
	return d
}

// Suggestion returns the registered name that is nearest to the one asked for, if any is near.
func (v *visit) Suggestion() string {
	names := lists.Map(v.services, func(s *service) string { return s.Name })
	return suggest.Closest(v.Param("name"), names)
}

// entry is a line of the menu, and perhaps a tile of the overview.
type entry struct {
	View, Label string
	Tally       tally
	// Remark follows the number of those in trouble.
	Remark string
}

// Tone is the colour of the entry's count. Most lists always have something in trouble, so only that of problems stands out.
func (e entry) Tone() tone {
	switch {
	case e.View != problemRows.view:
		return idle
	case e.Tally.Bad > 0:
		return bad
	}
	return warn
}

// Tiles returns the tiles of the overview.
func (v *visit) Tiles() []entry {
	return []entry{
		{"services", "Services", v.Tally.Services, "in trouble"},
		{"instances", "Instances", v.Tally.Instances, "not serving"},
		{"routes", "Routes", v.Tally.Routes, "not forwarding"},
		{"proxies", "Proxies", v.Tally.Proxies, "not up to date"},
	}
}

// Menu returns the lines of the menu.
func (v *visit) Menu() []entry {
	return append(append([]entry{{View: "overview", Label: "Overview"}}, v.Tiles()...),
		entry{View: "problems", Label: "Problems", Tally: v.Tally.Problems},
		entry{View: "map", Label: "Map"}, entry{View: "explain", Label: "Explain"}, entry{View: "changes", Label: "Changes"})
}

// explanation is an answer, or why there is none.
type explanation struct {
	explain.Answer
	Err error
}

// Explanation answers the question in the query. It returns nil if there is none.
func (v *visit) Explanation() *explanation {
	if strings.TrimSpace(v.Asked()) == "" {
		return nil
	}
	question := explain.QuestionOf(v.query)
	question.Headers = strings.FieldsFunc(v.Headers(), func(r rune) bool { return r == '\r' || r == '\n' })
	return v.explain(question)
}

func (v *visit) explain(question explain.Question) *explanation {
	answer, err := v.page.inspector.Explain(v.ctx, question)
	if err != nil {
		return &explanation{Err: err}
	}
	return &explanation{Answer: *answer}
}

// Asked and Headers are parts of the question, each as it is typed into one box.
func (v *visit) Asked() string   { return strings.Join(v.query["q"], " ") }
func (v *visit) Headers() string { return strings.Join(v.query["header"], "\n") }

// requestLink returns a link that explains a request for a route, or "" if the route matches on more than a host and a path.
func requestLink(route explain.Route) string {
	if !route.Served || route.Protocol != "http" || strings.ContainsAny(route.Match, "* ") {
		return ""
	}
	return link("explain", "q", route.Match, "gateway", route.Gateway, "listener", route.Listener)
}

// completeURL gives the question of a [requestLink] the scheme and the port of its listener.
func (v *visit) completeURL() {
	if v.Param("listener") == "" || !v.Ready {
		return
	}
	host, path, _ := strings.Cut(v.Param("q"), "/")
	for _, f := range v.page.inspector.Survey().Fleets() {
		for _, listener := range f.OpenListeners {
			if f.Name == v.Param("gateway") && listener.Name == v.Param("listener") {
				scheme := fleet.HTTP
				if listener.ServesTLS() && (!listener.ServesPlainHTTP() || takesTLS(f, listener.Name, v.Param("q"))) {
					scheme = fleet.HTTPS
				}
				v.query.Set("q", fmt.Sprintf("%s://%s:%d/%s", scheme, host, listener.Address.Port(), path))
			}
		}
	}
}

// takesTLS reports whether a listener has a route with some match for requests over TLS.
func takesTLS(f explain.Fleet, listener, match string) bool {
	return slices.ContainsFunc(f.PlannedRoutes, func(r *explain.PlannedRoute) bool { return r.Listener == listener && r.Match == match && r.OverTLS })
}

type example struct{ Text, Link string }

// Examples returns some questions that this catalog has answers to.
func (v *visit) Examples() (examples []example) {
	if i := slices.IndexFunc(v.routes, func(r explain.Route) bool { return requestLink(r) != "" }); i >= 0 {
		examples = append(examples, example{v.routes[i].Match, requestLink(v.routes[i])})
	}
	if len(v.services) == 0 {
		return examples
	}
	s := v.services[max(0, slices.IndexFunc(v.services, func(s *service) bool { return len(s.Upstreams) > 0 }))]
	examples = append(examples, example{s.Name, link("explain", "q", s.Name)})
	if len(s.Upstreams) > 0 {
		examples = append(examples, example{s.Name + " " + s.Upstreams[0], link("explain", "q", s.Name, "q", s.Upstreams[0])})
	}
	return examples
}
