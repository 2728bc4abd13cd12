package rbac

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// Ruled returns the answer of an access rule, with the reason in words.
func Ruled(allowed bool, format string, args ...any) explain.Admission {
	return explain.Admission{Guarded: true, Ruling: explain.Ruling{Allowed: allowed, Rule: fmt.Sprintf(format, args...)}}
}

// Explain says whether the rules admit a caller's request, and which of them decides. meets tests the request.
func (r Inbound) Explain(caller mesh.Identity, c translate.Catalog, state mesh.State, meets func(routing.Match) bool) explain.Admission {
	admission := r.admit(state.Trust(caller.Authority).URI(caller, ""), c, state, meets)
	if r.HTTP {
		admission.Status = http.StatusForbidden
		if state.Config().HTTP.EscapedSlashesAction == "REJECT_REQUEST" && meets(routing.Match{routing.PathMatches("(?i)%2f|%5c")}) {
			admission = Ruled(false, "the mesh entry rejects a path with an escaped slash")
			admission.Status = http.StatusBadRequest
		}
	}
	return admission
}

// admit says in words what [Inbound.policies] decide for the caller with a SPIFFE name.
func (r Inbound) admit(uri string, c translate.Catalog, state mesh.State, meets func(routing.Match) bool) explain.Admission {
	var list []string
	listedAs := ""
	for name := range r.names {
		list = append(list, name.String())
		if isAmong(principals(c.Authorities(), r.identitiesOf(name, c)...), uri) {
			listedAs = name.String()
		}
	}
	switch {
	case r.Refusal != "":
		return Ruled(false, "nobody is let in, since %s", r.Refusal)
	case r.Listed && len(list) == 0:
		return Ruled(false, "its muster.allow admits nobody")
	case r.Listed && listedAs == "":
		return Ruled(false, "the caller is not in muster.allow=%s", strings.Join(list, ","))
	case r.Listed && !r.ByIntentions:
		return Ruled(true, "muster.allow lists %s", listedAs)
	case !r.ByIntentions:
		policy := c.Intentions(r.Identity.Service.Name).Default
		return Ruled(policy == mesh.Allow, "it has no muster.allow, and the default policy is to %s", policy)
	}
	admission := r.byIntentions(uri, c, state, meets)
	if r.Listed {
		conjunction := "but"
		if admission.Allowed {
			conjunction = "and"
		}
		admission.Rule = fmt.Sprintf("muster.allow lists %s, %s %s", listedAs, conjunction, admission.Rule)
	}
	return admission
}

// byIntentions says in words what the intentions alone decide.
func (r Inbound) byIntentions(uri string, c translate.Catalog, state mesh.State, meets func(routing.Match) bool) explain.Admission {
	intentions := c.Intentions(r.Identity.Service.Name)
	byDefault := intentions.Default == mesh.Allow
	if !intentions.Known {
		return Ruled(false, "Consul's intentions cannot be read, so nobody is let in")
	}
	i := slices.IndexFunc(intentions.Rules, func(intention mesh.Intention) bool {
		return intention.Source == mesh.Anyone || isAmong(inConsul(intention.Source, c), uri)
	})
	if i < 0 {
		return Ruled(byDefault, "no intention is about the caller, and the default policy is to %s", intentions.Default)
	}
	intention, forThisService := intentions.Rules[i], state.Access.Intentions[strings.ToLower(r.Identity.Service.Name)]
	name := fmt.Sprintf("intention %s => %s", intention.Source, mesh.Anyone)
	if slices.ContainsFunc(forThisService, func(own mesh.Intention) bool { return own.Source == intention.Source }) {
		name = fmt.Sprintf("intention %s => %s", intention.Source, r.Identity.Service.Name)
	}
	switch {
	case len(intention.Tokens) > 0 && !r.HTTP:
		return Ruled(false, "%s asks for a JWT, which admits nobody to a service that does not speak HTTP", name)
	case len(intention.Permissions) == 0:
		return provided(Ruled(intention.Allows, "%s %s it", name, verb(intention.Allows)), intention.Tokens)
	case !r.HTTP:
		return Ruled(false, "%s has permissions, which admit nobody to a service that does not speak HTTP", name)
	}
	for _, m := range permissionMatches(intention) {
		if !meets(m.when) {
			if len(m.tokens) > 0 && meets(m.possibly()) {
				return Ruled(false, "permission %d of %s asks for a JWT, and this request can be read both to meet it and not to", m.number, name)
			}
			continue
		}
		if m.number == 0 {
			return Ruled(false, "%s tests paths, and this one hides a dot segment", name)
		}
		words := strings.TrimPrefix(explain.Redacted(m.written).String(), "*/ and ")
		return provided(Ruled(m.allows, "permission %d of %s (%s) %s this request", m.number, name, words, verb(m.allows)), intention.Tokens, m.tokens)
	}
	return provided(Ruled(byDefault, "no permission of %s is about this request, and the default policy is to %s", name, intentions.Default), intention.Tokens)
}

func verb(allows bool) string {
	if allows {
		return "allows"
	}
	return "denies"
}

// isAmong reports whether the peer with a SPIFFE name is one of the results of [principals], as Envoy would.
func isAmong(all []*rbacv3.Principal, uri string) bool {
	return slices.ContainsFunc(all, func(p *rbacv3.Principal) bool { return textMatches(p.GetAuthenticated().GetPrincipalName(), uri) })
}

func textMatches(m *matcherv3.StringMatcher, text string) bool {
	switch {
	case m.GetSafeRegex() != nil:
		matches, _ := regexp.MatchString("^(?:"+m.GetSafeRegex().GetRegex()+")$", text) // Muster wrote it.
		return matches
	case m.GetPrefix() != "":
		return strings.HasPrefix(text, m.GetPrefix())
	}
	return text == m.GetExact()
}
