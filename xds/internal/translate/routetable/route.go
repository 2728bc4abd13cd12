package routetable

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Routes builds a rule's routes, in order. hostIsKnown says that their virtual host settles the conditions on the host.
func (t Table) Routes(rule Rule, hostIsKnown bool) (routes []*routev3.Route, err error) {
	matchesOf := func(conditions routing.Match) ([]*routev3.RouteMatch, routing.Condition) {
		if hostIsKnown {
			conditions = slices.DeleteFunc(slices.Clone(conditions), IsOnHost)
		}
		return routeMatches(conditions)
	}
	refuse := func(ambiguous []routing.Match) {
		for _, conditions := range ambiguous {
			matches, _ := matchesOf(conditions)
			for _, match := range matches {
				route := &routev3.Route{Name: rule.Name, Match: match}
				setAnswer(route, Refusing(conditions).Answer)
				routes = append(routes, route)
			}
		}
	}
	refuse(rule.Ambiguous.Before)
	for rule, outcome := range rule.withUpgrades {
		matches, path := matchesOf(outcome.When)
		for _, match := range matches {
			route, err := t.route(rule, outcome, match, path)
			if err != nil {
				return nil, err
			}
			routes = append(routes, route)
		}
	}
	refuse(rule.Ambiguous.After)
	return routes, nil
}

// withUpgrades yields each outcome with the rule whose clusters it goes to. Where upgrades go to other clusters, an outcome for
// those comes first.
func (r Rule) withUpgrades(yield func(Rule, routing.Outcome) bool) {
	upgrades := r
	upgrades.To = slices.Clone(r.To)
	for i, weighted := range r.To {
		upgrades.To[i].Cluster, _ = weighted.Cluster.ForUpgrades()
	}
	for _, outcome := range r.Outcomes {
		if outcome.Answer.Status == 0 && !slices.Equal(upgrades.To, r.To) {
			upgrade := outcome
			upgrade.When = append(slices.Clip(outcome.When), routing.HeaderExists(IsUpgrade.GetName()))
			if !yield(upgrades, upgrade) {
				return
			}
		}
		if !yield(r, outcome) {
			return
		}
	}
}

// route builds one route. path is the literal path that its match asks for.
func (t Table) route(rule Rule, outcome routing.Outcome, match *routev3.RouteMatch, path routing.Condition) (*routev3.Route, error) {
	route := &routev3.Route{Name: rule.Name, Match: match}
	setHeaders(route, outcome.Steps)
	if outcome.Answer.Status != 0 || len(rule.To) == 0 {
		setAnswer(route, outcome.Answer)
	} else {
		route.Action = &routev3.Route_Route{Route: rule.forwarding(outcome, path)}
		route.StatPrefix = filterchain.StatPrefix(rule.Name)
	}
	if err := t.configureFilters(route, rule, outcome.Steps); err != nil {
		return nil, err
	}
	for _, limit := range routing.StepsOf[routing.LimitConcurrency](outcome.Steps) {
		if limit.Status != 0 {
			filterchain.AnswerOverflowWith(route, limit.Status)
		}
	}
	return route, translate.ApplyPatch(route, rule.Patch)
}

// configureFilters enables the filters that some of a rule's steps need on one of its routes.
func (t Table) configureFilters(route *routev3.Route, rule Rule, steps []routing.Step) error {
	return filters.Configure(route, steps, filters.Context{
		Namespace: rule.Namespace, Service: rule.Service, Name: rule.Name, Match: rule.Match, BodyBuffer: translate.RetryBuffer,
		TLS: rule.TLS, SeveralChains: t.SeveralChains, BehindProxies: t.BehindProxies, ProxiesByRange: t.ProxiesByRange,
		ClusterOf: clusterOf(rule.Calls),
	})
}

var redirectCodes = map[uint16]routev3.RedirectAction_RedirectResponseCode{
	http.StatusMovedPermanently:  routev3.RedirectAction_MOVED_PERMANENTLY,
	http.StatusFound:             routev3.RedirectAction_FOUND,
	http.StatusSeeOther:          routev3.RedirectAction_SEE_OTHER,
	http.StatusTemporaryRedirect: routev3.RedirectAction_TEMPORARY_REDIRECT,
	http.StatusPermanentRedirect: routev3.RedirectAction_PERMANENT_REDIRECT,
}

// setAnswer makes a route answer by itself: with a redirect, a status, or else 404.
func setAnswer(route *routev3.Route, answer routing.Answer) {
	if answer.Scheme != "" {
		route.Action = &routev3.Route_Redirect{Redirect: &routev3.RedirectAction{
			SchemeRewriteSpecifier: &routev3.RedirectAction_SchemeRedirect{SchemeRedirect: answer.Scheme},
			PortRedirect:           uint32(answer.Port),
			ResponseCode:           redirectCodes[answer.Status],
		}}
		return
	}
	route.Action = &routev3.Route_DirectResponse{
		DirectResponse: &routev3.DirectResponseAction{Status: uint32(cmp.Or(answer.Status, http.StatusNotFound))},
	}
	if answer.Body != "" {
		route.GetDirectResponse().Body = envoyconf.Inline(answer.Body)
	}
	if answer.Thumbprint != "" {
		route.GetDirectResponse().BodyFormat = keyAuthorization(answer.Thumbprint)
	}
	if len(answer.Location) > 0 {
		route.ResponseHeadersToAdd = append(route.ResponseHeadersToAdd, envoyconf.Overwriting("location", envoyconf.Format(answer.Location)))
	}
}

// forwarding builds the action that forwards an outcome's requests. matched is the literal path that the route matches on.
func (r Rule) forwarding(outcome routing.Outcome, matched routing.Condition) *routev3.RouteAction {
	first := r.To[0].Cluster
	action := sendTo(first.Name, 0)
	if len(r.To) > 1 || r.To[0].Steps != nil {
		weighted := &routev3.WeightedCluster{}
		for _, each := range r.To {
			var own routev3.Route
			if each.Steps != nil {
				setHeaders(&own, *each.Steps)
			}
			weighted.Clusters = append(weighted.Clusters, &routev3.WeightedCluster_ClusterWeight{
				Name: each.Cluster.Name, Weight: wrapperspb.UInt32(each.Weight),
				RequestHeadersToAdd: own.GetRequestHeadersToAdd(), RequestHeadersToRemove: own.GetRequestHeadersToRemove(),
				ResponseHeadersToAdd: own.GetResponseHeadersToAdd(), ResponseHeadersToRemove: own.GetResponseHeadersToRemove(),
			})
		}
		action.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{WeightedClusters: weighted}
	}
	r.setHostOfAddress(action)
	if first.Balance == routing.ByClientIP {
		action.HashPolicy = append(action.HashPolicy, hashPolicy(routing.HashOn{ClientIP: true}))
	}
	rewritePath(action, outcome.Path, matched)
	for _, step := range outcome.Steps {
		switch s := step.(type) {
		case routing.RewriteHost:
			action.HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: s.Host}
		case routing.HashOn:
			action.HashPolicy = append(action.HashPolicy, hashPolicy(s))
			if weighted := action.GetWeightedClusters(); s.ChoosesPool && weighted != nil {
				weighted.RandomValueSpecifier = &routev3.WeightedCluster_UseHashPolicy{UseHashPolicy: wrapperspb.Bool(true)}
			}
		}
	}
	SetTimeoutsAndRetries(action, outcome.Steps, r.toSidecars())
	return action
}

// setHostOfAddress has the instance's address sent as the host, to the clusters that ask for that. Envoy can do so only for all
// of a route's clusters. Where they differ, one that lists its servers is sent the host of the first.
func (r Rule) setHostOfAddress(action *routev3.RouteAction) {
	if lists.Every(r.To, func(to translate.WeightedCluster) bool { return to.Cluster.HostIsAddress }) {
		action.HostRewriteSpecifier = &routev3.RouteAction_AutoHostRewrite{AutoHostRewrite: wrapperspb.Bool(true)}
		return
	}
	for i, weighted := range action.GetWeightedClusters().GetClusters() {
		if servers := r.To[i].Cluster.Servers.List(); r.To[i].Cluster.HostIsAddress && len(servers) > 0 {
			weighted.HostRewriteSpecifier = &routev3.WeightedCluster_ClusterWeight_HostRewriteLiteral{HostRewriteLiteral: servers[0].Authority}
		}
	}
}

// rewritePath sets an action's rewrite of the path. It uses a regular expression only where the matched text cannot simply be
// replaced.
func rewritePath(action *routev3.RouteAction, edit routing.PathEdit, matched routing.Condition) {
	prefixOnly := !edit.Whole && edit.Rewrite.Regex == ""
	kept, cutsMatched := strings.CutPrefix(matched.Value, edit.Cut)
	switch {
	case edit.Whole && edit.Rewrite.Regex == "" && matched.Test == routing.Is:
		action.PrefixRewrite = cmp.Or(edit.Prefix, "/")
	case prefixOnly && edit.Cut == edit.Prefix:
	case prefixOnly && cutsMatched && !matched.IgnoreCase && edit.Prefix+kept != "":
		action.PrefixRewrite = edit.Prefix + kept
	default:
		action.RegexRewrite = envoyconf.Substitution(edit.AsRewrite())
	}
}

// setHeaders sets a route's changes of headers. It leaves one change for each header, since Envoy removes before it adds.
func setHeaders(route *routev3.Route, steps []routing.Step) {
	request, response := map[string]string{}, map[string]string{}
	for _, step := range steps {
		switch s := step.(type) {
		case routing.SetHeader:
			name := strings.ToLower(s.Name)
			if _, settled := response[name]; s.OnResponse && !settled {
				response[name] = responseValue(s)
			} else if !s.OnResponse {
				request[name] = envoyconf.Format(s.Value)
			}
		case routing.Retry:
			delete(request, "x-envoy-retry-on")
			if retriesOnlyStatuses(s) {
				request["x-envoy-retry-on"] = onStatuses
			}
		default:
			if headersOf := routing.KindOf(step).SetsHeaders; headersOf != nil {
				maps.Copy(request, headersOf(step))
			}
		}
	}
	route.RequestHeadersToAdd, route.RequestHeadersToRemove = headerChanges(request)
	route.ResponseHeadersToAdd, route.ResponseHeadersToRemove = headerChanges(response)
	for _, s := range routing.StepsOf[routing.AddHeader](steps) {
		list := &route.RequestHeadersToAdd
		if s.OnResponse {
			list = &route.ResponseHeadersToAdd
		}
		*list = append(*list, envoyconf.Appending(strings.ToLower(s.Name), envoyconf.Format(s.Value)))
	}
}

// responseValue returns the format of a response's header. Envoy sets none whose value turns out empty.
func responseValue(s routing.SetHeader) string {
	if s.OverTLS {
		return envoyconf.CEL(`request.scheme == 'https' ? '` + s.Value.Fill(nil) + `' : ''`)
	}
	return envoyconf.Format(s.Value)
}

// headerChanges divides headers into those to set, and those to remove, whose values are empty.
func headerChanges(values map[string]string) (set []*corev3.HeaderValueOption, remove []string) {
	for _, name := range translate.SortedKeys(values) {
		if values[name] == "" {
			remove = append(remove, name)
		} else {
			set = append(set, envoyconf.Overwriting(name, values[name]))
		}
	}
	return set, remove
}

// IsUpgrade matches a request for an upgrade. It holds only for a real one, as Envoy takes the header off any other request.
var IsUpgrade = &routev3.HeaderMatcher{Name: "upgrade", HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true}}

// PlainRoute returns a route that only forwards to a cluster: the requests for one path or, if that is empty, for any.
func PlainRoute(path, cluster string, timeout time.Duration, headers ...*routev3.HeaderMatcher) *routev3.Route {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}, Headers: headers}
	if path != "" {
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: path}
	}
	return &routev3.Route{Match: match, Action: &routev3.Route_Route{Route: sendTo(cluster, timeout)}}
}

// sendTo returns the action that forwards to a cluster. It always states the timeout: zero is none, where unset would be Envoy's
// 15 s.
func sendTo(cluster string, timeout time.Duration) *routev3.RouteAction {
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}, Timeout: durationpb.New(timeout)}
}

func hashPolicy(on routing.HashOn) *routev3.RouteAction_HashPolicy {
	policy := &routev3.RouteAction_HashPolicy{Terminal: on.Final}
	switch {
	case on.Header != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{
			Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: envoyconf.HeaderName(on.Header)},
		}
	case on.Query != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
			QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: on.Query},
		}
	case on.Cookie != "":
		cookie := &routev3.RouteAction_HashPolicy_Cookie{Name: on.Cookie, Path: on.Path}
		if on.Issue {
			cookie.Ttl = durationpb.New(on.MaxAge)
		}
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{Cookie: cookie}
	default:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}
	}
	return policy
}
