package page

import (
	"slices"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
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
	count(warn, len(where(v.proxies, func(p admin.Proxy) bool { return p.NeedsRestart })), "proxy", " to restart", "proxies")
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
	d.Routes = routeRows.excerpt(where(v.routes, func(r explain.Route) bool {
		return r.Origin.Service == s.Name || slices.Contains(destinations(r), s.Name)
	}), s.Name)
	d.Proxies = proxyRows.excerpt(where(v.proxies, func(p admin.Proxy) bool { return v.byName[p.Service] == s }), s.Name)
	d.Problems = problemRows.excerpt(where(v.problems, func(p problem) bool { return p.Service == s.Name }), s.Name)
	d.Changes = changeRows.excerpt(where(v.changes, func(e journal.Entry) bool { return e.Service == s.Name }), s.Name)
	for _, b := range s.Backends {
		d.Backends = append(d.Backends, backend{b.Name.String(), b.Fleet, instanceRows.excerpt(instancesOf(s.Name, b.Endpoints), s.Name)})
	}
	return d
}

// Suggestion returns the registered name that is nearest to the one asked for, if any is near.
func (v *visit) Suggestion() string {
	names := make([]string, len(v.services))
	for i, s := range v.services {
		names[i] = s.Name
	}
	return suggest.Closest(v.Param("name"), names)
}
