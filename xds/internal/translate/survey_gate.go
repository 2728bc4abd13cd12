package translate

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

func ruled(allowed bool, format string, args ...any) explain.Admission {
	return explain.Admission{Guarded: true, Ruling: explain.Ruling{Allowed: allowed, Rule: fmt.Sprintf(format, args...)}}
}

// admit asks the instances that get traffic. Where none does, it asks those that might.
func (s *Survey) admit(caller mesh.Identity, candidates []candidate, meshed bool, meets func(routing.Match) bool) explain.Admission {
	if serving := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !c.Serving || c.Standby }); len(serving) > 0 {
		candidates = serving
	}
	switch {
	case len(candidates) > 0 && !slices.ContainsFunc(candidates, func(c candidate) bool { return !c.unenforceable }):
		return ruled(false, "%s", merged.Unenforceable)
	case !meshed:
		return explain.Admission{Ruling: explain.Ruling{Allowed: true, Rule: "it has no inbound sidecar, so nothing checks its callers"}}
	case s.Mesh.Plaintext:
		return ruled(true, "--mesh plaintext turns off every rule on callers")
	case s.Mesh.Trust(caller.Authority).Domain == "":
		return ruled(false, "the caller needs a certificate, and there is no authority to sign one")
	}
	var admissions []explain.Admission
	for _, g := range gatesOf(candidates) {
		admissions = append(admissions, g.Explain(caller, s.catalog(), s.Mesh, meets))
	}
	switch {
	case len(admissions) > 0:
		return explain.Strictest(admissions)
	case slices.ContainsFunc(candidates, func(c candidate) bool { return c.Serving }):
		return ruled(true, "its instances check callers themselves, being Connect-native or in another datacenter")
	}
	return ruled(false, "it is dialled only through inbound sidecars, and has none")
}

func gatesOf(candidates []candidate) (gates []Gate) {
	type key struct{ node, id string }
	wanted := map[*merged.Service]map[key]bool{}
	var services []*merged.Service
	for _, c := range candidates {
		if wanted[c.of] == nil {
			wanted[c.of], services = map[key]bool{}, append(services, c.of)
		}
		wanted[c.of][key{c.Node, c.ID}] = true
	}
	for _, service := range services {
		for _, sidecar := range service.Sidecars {
			if in := sidecar.Inbound; in != nil && wanted[service][key{sidecar.Node, sidecar.InstanceID}] {
				if gate := newGate(sidecar.Identity, in.Callers, isHTTP(in.Protocol)); !slices.Contains(gates, gate) {
					gates = append(gates, gate)
				}
			}
		}
	}
	return gates
}

// Explain says whether the rules admit a caller's request, and which of them decides. meets tests the request.
func (g Gate) Explain(caller mesh.Identity, c Catalog, state mesh.State, meets func(routing.Match) bool) explain.Admission {
	admission := g.admit(state.Trust(caller.Authority).URI(caller, ""), g.worldOf(g.world(c), state), meets)
	if g.HTTP {
		admission.Status = http.StatusForbidden
		if state.Config().HTTP.EscapedSlashesAction == "REJECT_REQUEST" && meets(routing.Match{routing.PathMatches("(?i)%2f|%5c")}) {
			admission = ruled(false, "the mesh entry rejects a path with an escaped slash")
			admission.Status = http.StatusBadRequest
		}
	}
	return admission
}

// gateWorld also has the intentions that name the gate's service, to tell them from those for any.
type gateWorld struct {
	World
	own []mesh.Intention
}

func (g Gate) worldOf(w World, state mesh.State) gateWorld {
	if state.Access == nil {
		return gateWorld{World: w}
	}
	return gateWorld{w, state.Access.Intentions[strings.ToLower(g.Identity.Service.Name)]}
}

// admit says [Gate.policies] in words, for the caller with a SPIFFE name.
func (g Gate) admit(uri string, w gateWorld, meets func(routing.Match) bool) explain.Admission {
	var list []string
	listedAs := ""
	for line := range strings.Lines(g.List) {
		name := catalog.ParseServiceName(strings.TrimSuffix(line, "\n"), "")
		if list = append(list, name.String()); isPrincipal(anyPrincipal(w.Authorities.principals(g.identitiesOf(name, w.World)...)), uri) {
			listedAs = name.String()
		}
	}
	switch {
	case g.Refusal != "":
		return ruled(false, "nobody is let in, since %s", g.Refusal)
	case g.Listed && len(list) == 0:
		return ruled(false, "its muster.allow admits nobody")
	case g.Listed && listedAs == "":
		return ruled(false, "the caller is not in muster.allow=%s", strings.Join(list, ","))
	case g.Listed && !g.ByIntentions:
		return ruled(true, "muster.allow lists %s", listedAs)
	case !g.ByIntentions:
		return ruled(w.Intentions.Default == mesh.Allow, "it has no muster.allow, and the default policy is to %s", w.Intentions.Default)
	}
	admission := g.byIntentions(uri, w, meets)
	if g.Listed {
		admission.Rule = fmt.Sprintf("muster.allow lists %s, %s %s", listedAs, map[bool]string{true: "and", false: "but"}[admission.Allowed], admission.Rule)
	}
	return admission
}

func (g Gate) byIntentions(uri string, w gateWorld, meets func(routing.Match) bool) explain.Admission {
	byDefault := w.Intentions.Default == mesh.Allow
	if !w.Intentions.Known {
		return ruled(false, "Consul's intentions cannot be read, so nobody is let in")
	}
	i := slices.IndexFunc(w.Intentions.Rules, func(intention mesh.Intention) bool {
		return intention.Source == mesh.Anyone || isPrincipal(anyPrincipal(w.inConsul(intention.Source)), uri)
	})
	if i < 0 {
		return ruled(byDefault, "no intention is about the caller, and the default policy is to %s", w.Intentions.Default)
	}
	intention, verbs := w.Intentions.Rules[i], map[bool]string{true: "allows", false: "denies"}
	name := fmt.Sprintf("intention %s => %s", intention.Source, mesh.Anyone)
	if slices.ContainsFunc(w.own, func(own mesh.Intention) bool { return own.Source == intention.Source }) {
		name = fmt.Sprintf("intention %s => %s", intention.Source, g.Identity.Service.Name)
	}
	switch {
	case len(intention.Permissions) == 0:
		return ruled(intention.Allows, "%s %s it", name, verbs[intention.Allows])
	case !g.HTTP:
		return ruled(false, "%s has permissions, which admit nobody to a service that does not speak HTTP", name)
	}
	for _, v := range verdictsOf(intention) {
		if !meets(v.when) {
			continue
		}
		if v.number == 0 {
			return ruled(false, "%s tests paths, and this one hides a dot segment", name)
		}
		words := strings.TrimPrefix(explain.Veiled(v.written).String(), "*/ and ")
		return ruled(v.allows, "permission %d of %s (%s) %s this request", v.number, name, words, verbs[v.allows])
	}
	return ruled(byDefault, "no permission of %s is about this request, and the default policy is to %s", name, w.Intentions.Default)
}

func isPrincipal(p *rbacv3.Principal, uri string) bool {
	is := func(inner *rbacv3.Principal) bool { return isPrincipal(inner, uri) }
	switch {
	case p.GetAndIds() != nil:
		return !slices.ContainsFunc(p.GetAndIds().GetIds(), func(inner *rbacv3.Principal) bool { return !is(inner) })
	case p.GetOrIds() != nil:
		return slices.ContainsFunc(p.GetOrIds().GetIds(), is)
	case p.GetNotId() != nil:
		return !is(p.GetNotId())
	}
	return textMatches(p.GetAuthenticated().GetPrincipalName(), uri)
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
