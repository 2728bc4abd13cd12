package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
)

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
				if listener.Protocol == fleet.HTTPS {
					scheme = fleet.HTTPS
				}
				v.query.Set("q", fmt.Sprintf("%s://%s:%d/%s", scheme, host, listener.Address.Port(), path))
			}
		}
	}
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
