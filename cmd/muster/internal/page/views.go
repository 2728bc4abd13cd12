package page

import (
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/text/suggest"
)

// These return the page of each list that the visit asks for.

func (v *visit) Services() listing[*service]   { return filtered(v, v.services) }
func (v *visit) Instances() listing[*instance] { return filtered(v, v.instances) }
func (v *visit) Proxies() listing[proxy]       { return filtered(v, v.proxies) }
func (v *visit) Problems() listing[problem]    { return filtered(v, v.problems) }
func (v *visit) Changes() listing[change]      { return filtered(v, v.changes) }

// Calls returns a page of all calls, or of those from and to the name in the query.
func (v *visit) Calls() listing[*call] {
	if name := v.Param("name"); name != "" {
		return filtered(v, v.graph.callsOf(v.graph.named(name)))
	}
	return filtered(v, v.graph.calls)
}

// excerpts are the lists of a view that has several.
type excerpts struct {
	Services  listing[*service]
	Instances listing[*instance]
	Routes    listing[route]
	Proxies   listing[proxy]
	Problems  listing[problem]
	Failures  listing[failure]
	Overrides listing[activeOverride]
	Changes   listing[change]
}

// Search returns an excerpt of the matches in every list but that of routes.
func (v *visit) Search() excerpts {
	return excerpts{
		Services: found(v, "services", v.services), Instances: found(v, "instances", v.instances), Proxies: found(v, "proxies", v.proxies),
		Problems: found(v, "problems", v.problems), Failures: found(v, "failures", v.failures),
		Overrides: found(v, "overrides", v.overrides), Changes: found(v, "changes", v.changes),
	}
}

// Latest returns the first rows of the lists that the overview has.
func (v *visit) Latest() excerpts {
	overrides := excerpt(v.overrides, link("overrides"))
	overrides.Commands = v.Commands
	return excerpts{
		Problems: excerpt(v.problems, link("problems")), Failures: excerpt(v.failures, link("failures")),
		Overrides: overrides, Changes: excerpt(v.changes, link("changes")),
	}
}

// concern is a line at the top of the overview.
type concern struct {
	Tone       tone
	Text, Link string
}

// Concerns lists what needs a look, the worst first. With nothing to list, it says how much is known.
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
	count(bad, v.Tally.Services.Bad, "service", " failing", "services")
	count(bad, v.Tally.Proxies.Bad, "proxy", " with a rejected update", "proxies")
	count(bad, v.Tally.Routes.Bad, "route", " failing", "routes")
	count(bad, v.Tally.Calls.Bad, "call", " broken", "calls")
	count(bad, v.Tally.Problems.Bad, "error", "", "problems")
	count(warn, len(lists.Filter(v.services, func(s *service) bool { return s.State() == reportedState(explain.StateDegraded) })), "service", " degraded", "services")
	count(warn, len(lists.Filter(v.proxies, func(p proxy) bool { return p.NeedsRestart })), "proxy", " to restart", "proxies")
	count(warn, v.Tally.Problems.Warn, "warning", "", "problems")
	count(warn, v.Tally.Overrides.All, "override", "", "overrides")
	switch {
	case len(concerns) > 0 || !v.Ready:
		return concerns
	case v.Tally.Failures.Bad > 0:
		return []concern{{warn, "Some requests fail", link("failures", "only", "trouble")}}
	case v.total == nil:
		return []concern{{idle, "No problems known, and no traffic seen", link("proxies")}}
	}
	return []concern{{good, "No problems", link("problems")}}
}

// serviceDetails is all that is known of one service.
type serviceDetails struct {
	excerpts
	Service     *service
	Explanation *explanation
	Backends    []backend
	Waiting     listing[waitingChange]
}

// Tone is the colour of the service's headline: the worse of its own state and that of the explanation.
func (d *serviceDetails) Tone() tone {
	own, explained := d.Service.State().Tone, d.Explanation.Tone()
	// An explanation fails for a service that nothing leads to, which is no fault.
	if explained.urgency() > own.urgency() && d.Service.Routes+d.Service.Callers > 0 {
		return explained
	}
	return own
}

// backend is a pool that another tool's tags put a service's instances in.
type backend struct {
	Name, Gateway string
	Instances     listing[*instance]
}

// ServiceDetails returns the details of the service that the query names, or nil if it is not registered.
func (v *visit) ServiceDetails() *serviceDetails {
	s := v.byName[v.Param("name")]
	if s == nil {
		return nil
	}
	d := &serviceDetails{Service: s, Explanation: v.explain(explain.Question{About: []string{s.Name}})}
	d.Instances = filtered(v, s.instances)
	d.Routes = excerpt(lists.Filter(v.routes, func(r route) bool {
		return r.Origin.Service == s.Name || slices.Contains(r.destinations(), s.Name)
	}), link("routes", "q", s.Name))
	d.Proxies = excerpt(lists.Filter(v.proxies, func(p proxy) bool { return v.byName[p.Service] == s }), link("proxies", "q", s.Name))
	d.Problems = excerpt(lists.Filter(v.problems, func(p problem) bool { return p.Service == s.Name }), link("problems", "q", s.Name))
	d.Changes = excerpt(lists.Filter(v.changes, func(c change) bool { return c.Service == s.Name }), link("changes", "q", s.Name))
	d.Failures = excerpt(lists.Filter(v.failures, func(f failure) bool { return v.byName[f.Service] == s }), link("failures", "q", s.Name))
	d.Waiting = excerpt(lists.Filter(v.waiting, func(w waitingChange) bool { return w.Service == s.Name }), link("overrides", "q", s.Name))
	for _, b := range s.Backends {
		// A backend that only repeats the list of instances is left out.
		same := func(e merged.Endpoint, i *instance) bool { return e.ID == i.ID && slices.Equal(e.Dial, i.Dial) }
		if !slices.EqualFunc(b.Endpoints, s.instances, same) {
			instances := excerpt(instancesOf(s.Name, b.Endpoints), link("explain", "q", s.Name))
			instances.Commands = v.Commands
			s.judge(v.reports, instances.Rows)
			d.Backends = append(d.Backends, backend{b.Name.String(), b.Fleet, instances})
		}
	}
	return d
}

// Suggestion returns the registered name that is nearest to the one asked for, if any is near.
func (v *visit) Suggestion() string {
	names := lists.Map(v.services, func(s *service) string { return s.Name })
	return suggest.Closest(v.Param("name"), names)
}

// NamesEgress reports whether the query names an egress that some service has as an upstream.
func (v *visit) NamesEgress() bool {
	n := v.graph.byKey[nodeKey{Name: v.Param("name")}]
	return n != nil && n.egress != nil
}

// NamesBackend reports whether the query names a backend of some route.
func (v *visit) NamesBackend() bool {
	return slices.ContainsFunc(v.routes, func(r route) bool {
		return slices.ContainsFunc(r.To, func(to explain.Target) bool { return to.IsBackend && to.Name == v.Param("name") })
	})
}

// entry is a line of the menu, and perhaps a tile of the overview.
type entry struct {
	View, Label string
	Tally       tally
	// Remark follows the number of those in trouble.
	Remark string
}

// Tone is the colour of the entry's count. Most lists always have something in trouble, so only a count of troubles stands out.
func (e entry) Tone() tone {
	switch {
	case e.Remark != "" || e.Tally.Troubled() == 0:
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
		{"instances", "Instances", v.Tally.Instances, "in trouble"},
		{"routes", "Routes", v.Tally.Routes, "in trouble"},
		{"proxies", "Proxies", v.Tally.Proxies, "not up to date"},
	}
}

// Menu returns the lines of the menu.
func (v *visit) Menu() []entry {
	ongoing := v.Tally.Failures
	ongoing.All = ongoing.Troubled()
	return slices.Concat([]entry{{View: "overview", Label: "Overview"}}, v.Tiles(), []entry{
		{View: "problems", Label: "Problems", Tally: v.Tally.Problems},
		{View: "failures", Label: "Failures", Tally: ongoing},
		{View: "map", Label: "Map"},
		{View: "explain", Label: "Explain"},
		{View: "overrides", Label: "Overrides", Tally: v.Tally.Overrides},
		{View: "changes", Label: "Changes"},
	})
}

// explanation is an answer, or why there is none.
type explanation struct {
	explain.Answer
	Err error
}

// Tone is the colour of the headline.
func (e *explanation) Tone() tone { return reportedState(e.State).Tone }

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

// AllGateways links to the same question, with no gateway named.
func (v *visit) AllGateways() string {
	query := maps.Clone(v.query)
	query.Del("gateway")
	query.Del("listener")
	return "?" + query.Encode()
}

// Asked and Headers are parts of the question, each as it is typed into one box.
func (v *visit) Asked() string   { return strings.Join(v.query["q"], " ") }
func (v *visit) Headers() string { return strings.Join(v.query["header"], "\n") }

type example struct{ Text, Link string }

// Examples returns some questions that this catalog has answers to.
func (v *visit) Examples() (examples []example) {
	if i := slices.IndexFunc(v.routes, func(r route) bool { return r.Link() != "" }); i >= 0 {
		examples = append(examples, example{v.routes[i].Match, v.routes[i].Link()})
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
