package consul

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/model/routing"
)

// mapMatch maps the match of one route of a service-router.
func mapMatch(wire *api.ServiceRouteHTTPMatch) (rule routing.Rule) {
	match := routing.Match{}
	switch {
	case wire.PathExact != "":
		match = append(match, routing.PathIs(wire.PathExact))
		match[0].IgnoreCase = wire.CaseInsensitive
	case cmp.Or(wire.PathPrefix, "/") != "/":
		match = append(match, routing.PathStartsWith(wire.PathPrefix))
		match[0].IgnoreCase = wire.CaseInsensitive
	case wire.PathRegex != "":
		match = append(match, routing.PathMatches(anchored(wire.PathRegex)))
	}
	for _, h := range wire.Header {
		if h.Name == ":authority" {
			h.Name = "host"
		}
		match = append(match, mapHeader(api.IntentionHTTPHeaderPermission{
			Name: h.Name, Exact: h.Exact, Prefix: h.Prefix, Suffix: h.Suffix, Regex: h.Regex, Invert: h.Invert,
		})...)
	}
	for _, parameter := range wire.QueryParam {
		switch {
		case parameter.Exact != "":
			match = append(match, routing.QueryIs(parameter.Name, parameter.Exact))
		case parameter.Regex != "":
			match = append(match, routing.QueryMatches(parameter.Name, anchored(parameter.Regex)))
		default:
			match = append(match, routing.QueryExists(parameter.Name))
		}
	}
	if len(wire.Methods) == 0 {
		return routing.Rule{match}
	}
	for _, method := range wire.Methods {
		rule = append(rule, append(slices.Clip(match), routing.MethodIs(method)))
	}
	return rule
}

// mapDestination returns the steps for a route's rewrite, timeouts and retries.
func mapDestination(wire api.ServiceRouteDestination, match *api.ServiceRouteHTTPMatch) (steps []routing.Step) {
	switch {
	case wire.PrefixRewrite == "":
	case match.PathExact != "":
		steps = append(steps, routing.ReplacePath{Path: wire.PrefixRewrite})
	default:
		prefix := regexp.QuoteMeta(routing.EscapePath(cmp.Or(match.PathPrefix, "/")))
		if match.CaseInsensitive {
			prefix = "(?i:" + prefix + ")"
		}
		steps = append(steps, routing.ReplaceRegex{Regex: "^" + prefix, Replacement: strings.ReplaceAll(wire.PrefixRewrite, "$", "$$")})
	}
	// A negative timeout is Consul's word for none.
	if timeout := (routing.Timeout{Request: max(wire.RequestTimeout, 0), Idle: max(wire.IdleTimeout, 0)}); timeout != (routing.Timeout{}) {
		steps = append(steps, timeout)
	}
	// Failed connects are retried anyway.
	if wire.NumRetries > 0 || len(wire.RetryOnStatusCodes)+len(wire.RetryOn) > 0 {
		steps = append(steps, routing.Retry{Attempts: 1 + max(wire.NumRetries, 1), Statuses: wire.RetryOnStatusCodes, On: wire.RetryOn})
	}
	return steps
}

// headers returns the steps that edit the headers of a request and of its response.
func (r reporter) headers(request, response *api.HTTPHeaderModifiers) []routing.Step {
	return slices.Concat(r.headerSteps(request, false), r.headerSteps(response, true))
}

func (r reporter) headerSteps(wire *api.HTTPHeaderModifiers, onResponse bool) (steps []routing.Step) {
	wire = cmp.Or(wire, &api.HTTPHeaderModifiers{})
	set := slices.Sorted(maps.Keys(wire.Set))
	// Consul sets last, which undoes whatever else was done to that header.
	isKept := func(name string) bool {
		return !slices.ContainsFunc(set, func(other string) bool { return strings.EqualFold(name, other) })
	}
	for _, name := range wire.Remove {
		if isKept(name) {
			steps = append(steps, routing.SetHeader{OnResponse: onResponse, Name: name})
		}
	}
	for _, name := range set {
		steps = append(steps, routing.SetHeader{OnResponse: onResponse, Name: name, Value: r.headerValue(name, wire.Set[name])})
	}
	for _, name := range slices.Sorted(maps.Keys(wire.Add)) {
		if isKept(name) {
			steps = append(steps, routing.AddHeader{OnResponse: onResponse, Name: name, Value: r.headerValue(name, wire.Add[name])})
		}
	}
	return steps
}

// mapHashes returns a step for each hash policy of a load balancer.
func mapHashes(wire *api.LoadBalancer) (steps []routing.Step) {
	for _, policy := range cmp.Or(wire, &api.LoadBalancer{}).HashPolicies {
		hash := routing.HashOn{ClientIP: policy.SourceIP, Final: policy.Terminal}
		switch policy.Field {
		case "header":
			hash.Header = policy.FieldValue
		case "query_parameter":
			hash.Query = policy.FieldValue
		case "cookie":
			hash.Cookie = policy.FieldValue
			if cookie := policy.CookieConfig; cookie != nil {
				hash.Issue, hash.Path, hash.MaxAge = cookie.Session || cookie.TTL > 0, cookie.Path, cookie.TTL
			}
		}
		steps = append(steps, hash)
	}
	return steps
}
