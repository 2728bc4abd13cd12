package survey

import (
	"slices"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/rbac"
)

// admit says whether a destination's instances let a caller in. It asks those that get traffic or, where none does, those that
// might.
func (s *Survey) admit(caller mesh.Identity, candidates []candidate, meshed bool, meets func(routing.Match) bool) explain.Admission {
	if serving := translate.Filter(candidates, func(c candidate) bool { return c.Serving && !c.Standby }); len(serving) > 0 {
		candidates = serving
	}
	switch {
	case len(candidates) > 0 && translate.Every(candidates, func(c candidate) bool { return c.unenforceable }):
		return rbac.Ruled(false, "%s", merged.Unenforceable)
	case !meshed:
		return explain.Admission{Ruling: explain.Ruling{Allowed: true, Rule: "it has no inbound sidecar, so nothing checks its callers"}}
	case s.Mesh.Plaintext:
		return rbac.Ruled(true, "--mesh plaintext turns off every rule on callers")
	case s.Mesh.Trust(caller.Authority).Domain == "":
		return rbac.Ruled(false, "the caller needs a certificate, and there is no authority to sign one")
	}
	var admissions []explain.Admission
	for _, rules := range inboundRules(candidates) {
		admissions = append(admissions, rules.Explain(caller, s.catalog(), s.Mesh, meets))
	}
	switch {
	case len(admissions) > 0:
		return explain.Strictest(admissions)
	case slices.ContainsFunc(candidates, func(c candidate) bool { return c.Serving }):
		return rbac.Ruled(true, "its instances check callers themselves, being Connect-native or in another datacenter")
	}
	return rbac.Ruled(false, "it is dialled only through inbound sidecars, and has none")
}

// inboundRules lists the distinct rules of the sidecars in front of some instances.
func inboundRules(candidates []candidate) (all []rbac.Inbound) {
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
				if rules := rbac.NewInbound(sidecar.Identity, in.Callers, translate.IsHTTP(in.Protocol)); !slices.Contains(all, rules) {
					all = append(all, rules)
				}
			}
		}
	}
	return all
}
