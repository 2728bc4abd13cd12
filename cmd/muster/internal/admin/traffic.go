package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/netaddr"
)

const (
	trafficPath     = "/api/v1/traffic"
	unconnectedPath = "/api/v1/unconnected"
)

// Traffic is what the proxies of one or more replicas have reported.
type Traffic struct {
	traffic.Snapshot
	// Service is the one that was asked about, if any, and Members are its instances.
	Service string   `json:"service,omitempty"`
	Members []Member `json:"members,omitempty"`
	// Unanswered are the replicas that were asked and are left out.
	Unanswered []string `json:"unanswered,omitempty"`
}

// Member is an instance with the addresses under which proxies report it.
type Member struct {
	ID      string          `json:"id"`
	Node    string          `json:"node"`
	Source  string          `json:"source"`
	Dialled []string        `json:"dialled"`
	Envoy   explain.Verdict `json:"envoy"`
	// Reason is as in an [Endpoint].
	Reason string `json:"reason"`
}

// Coverage says which proxies the numbers are from.
func (t Traffic) Coverage() string {
	if len(t.Unanswered) == 0 {
		return explain.Coverage(t.Snapshot)
	}
	return explain.Coverage(t.Snapshot) + " " + LeftOut(t.Unanswered)
}

// LeftOut says in a sentence that some replicas did not answer.
func LeftOut(replicas []string) string {
	return fmt.Sprintf("The proxies of %s are left out, as no answer came from there.", strings.Join(replicas, " and "))
}

// Traffic asks for what proxies have reported.
func (c *Client) Traffic(ctx context.Context, q traffic.Query) (Traffic, error) {
	query := url.Values{"service": {q.Service}, "window": {q.Window.String()}, "history": {strconv.FormatBool(q.History)}}
	return call[Traffic](ctx, c, http.MethodGet, trafficPath, query)
}

// Unconnected asks for the registered sidecars that are not connected to the server.
func (c *Client) Unconnected(ctx context.Context) ([]monitor.Unconnected, error) {
	return call[[]monitor.Unconnected](ctx, c, http.MethodGet, unconnectedPath, nil)
}

// badQueryError is about a parameter that cannot be read.
type badQueryError struct{ error }

func addTraffic(mux *http.ServeMux, inspector Inspector) {
	mux.Handle("GET "+trafficPath, queued(func(r *http.Request) (Traffic, error) {
		q := traffic.Query{Service: r.FormValue("service"), History: r.FormValue("history") == "true"}
		if text := r.FormValue("window"); text != "" {
			var err error
			if q.Window, err = time.ParseDuration(text); err != nil || q.Window < 0 || q.Window > traffic.Retention {
				return Traffic{}, badQueryError{fmt.Errorf("window %.40q is not a duration of at most %s", text, traffic.Retention)}
			}
		}
		return inspector.Traffic(r.Context(), q)
	}))
	mux.Handle("GET "+unconnectedPath, queued(func(r *http.Request) ([]monitor.Unconnected, error) {
		return inspector.Unconnected(r.Context())
	}))
}

// Replicas are several servers, each of which hears only its own proxies. Its methods ask all, and fail only if none answers.
type Replicas struct {
	Addresses []netaddr.Address
	TokenFile string
}

// replicaTimeout is how long a hung replica can delay an answer once another has given its own.
const replicaTimeout = 2 * time.Second

// askAll returns the answers of the replicas that gave one, and the addresses of the rest.
func askAll[T any](ctx context.Context, r Replicas, ask func(*Client, context.Context) (T, error)) (given []Answer[T], unanswered []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var failures []error
	for _, answer := range OnEach(ctx, r.Addresses, r.TokenFile, func(c *Client, ctx context.Context) (T, error) {
		value, err := ask(c, ctx)
		if err == nil {
			time.AfterFunc(replicaTimeout, cancel)
		}
		return value, err
	}) {
		if answer.Err == nil {
			given = append(given, answer)
			continue
		}
		unanswered = append(unanswered, answer.Address.String())
		if !slices.ContainsFunc(failures, func(other error) bool { return other.Error() == answer.Err.Error() }) {
			failures = append(failures, answer.Err)
		}
	}
	if len(given) == 0 {
		return nil, unanswered, errors.Join(failures...)
	}
	return given, unanswered, nil
}

// Traffic returns the sum of what all proxies have reported.
func (r Replicas) Traffic(ctx context.Context, q traffic.Query) (Traffic, error) {
	answers, unanswered, err := askAll(ctx, r, func(c *Client, ctx context.Context) (Traffic, error) { return c.Traffic(ctx, q) })
	if err != nil {
		return Traffic{}, err
	}
	all := answers[0].Value
	all.Snapshot, all.Unanswered = traffic.Merge(lists.Map(answers, func(a Answer[Traffic]) traffic.Snapshot { return a.Value.Snapshot })...), unanswered
	verdicts := map[explain.InstanceKey]explain.Verdict{}
	keyOf := func(m Member) explain.InstanceKey {
		return explain.InstanceKey{Source: m.Source, Node: m.Node, ID: m.ID}
	}
	for _, answer := range answers {
		for _, member := range answer.Value.Members {
			verdicts[keyOf(member)] = verdicts[keyOf(member)].Join(member.Envoy)
		}
	}
	for i, member := range all.Members {
		all.Members[i].Envoy = verdicts[keyOf(member)]
	}
	return all, nil
}

// Endpoints lists instances as the first replica has them, with the traffic and the verdicts of all proxies.
func (r Replicas) Endpoints(ctx context.Context, service string) (endpoints []Endpoint, unanswered []string, _ error) {
	answers, unanswered, err := askAll(ctx, r, func(c *Client, ctx context.Context) ([]Endpoint, error) { return c.Endpoints(ctx, service) })
	if err != nil {
		return nil, nil, err
	}
	endpoints = answers[0].Value
	byKey := make(map[explain.InstanceKey]*Endpoint, len(endpoints))
	for i := range endpoints {
		byKey[endpoints[i].key()] = &endpoints[i]
	}
	for _, answer := range answers[1:] {
		for _, other := range answer.Value {
			if e := byKey[other.key()]; e != nil {
				e.Traffic, e.Envoy = e.Traffic.Plus(other.Traffic), e.Envoy.Join(other.Envoy)
			}
		}
	}
	return endpoints, unanswered, nil
}

func (e *Endpoint) key() explain.InstanceKey {
	return explain.InstanceKey{Service: e.Namespace + "/" + e.Service, Source: e.Source, Node: e.Node, ID: e.ID}
}

// Explain returns the answer of the replica whose proxies see the worst, with a note on what each of the others says.
func (r Replicas) Explain(ctx context.Context, question explain.Question) (*explain.Answer, error) {
	answers, unanswered, err := askAll(ctx, r, func(c *Client, ctx context.Context) (*explain.Answer, error) { return c.Explain(ctx, question) })
	if err != nil {
		return nil, err
	}
	worst := slices.MaxFunc(answers, func(a, b Answer[*explain.Answer]) int { return a.Value.State.Compare(b.Value.State) })
	answer, stated := worst.Value, worst.Value.Summary
	if len(r.Addresses) > 1 {
		answer.Notes = append(answer.Notes, fmt.Sprintf("Traffic and verdicts are those of the proxies of replica %s.", worst.Address))
	}
	for _, other := range answers {
		if other.Value.Summary != stated {
			answer.Notes = append(answer.Notes, fmt.Sprintf("Replica %s says: %s", other.Address, other.Value.Summary))
		}
	}
	if len(unanswered) > 0 {
		answer.Notes = append(answer.Notes, LeftOut(unanswered))
	}
	return answer, nil
}

// absentEverywhere returns a problem for each sidecar that is connected to no replica. Its second result is false unless all have said
// which they lack.
func absentEverywhere(answers []Answer[[]monitor.Unconnected]) (problems []catalog.Problem, known bool) {
	lacking, expected := map[string]int{}, map[string]bool{}
	for _, answer := range answers {
		if answer.Err != nil {
			return nil, false
		}
		for _, sidecar := range answer.Value {
			lacking[sidecar.Problem.Subject]++
			expected[sidecar.Problem.Subject] = expected[sidecar.Problem.Subject] || sidecar.Expected
		}
	}
	for _, sidecar := range answers[0].Value {
		if subject := sidecar.Problem.Subject; lacking[subject] == len(answers) && expected[subject] {
			problems = append(problems, sidecar.Problem)
		}
	}
	return problems, true
}
