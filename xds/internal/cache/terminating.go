package cache

import (
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/rbac"
	"github.com/muster/muster/xds/internal/translate/terminating"
)

// putLinks enters which terminating gateways link a service. It must come before the service itself is entered.
func (t *tables) putLinks(name catalog.ServiceName, service *merged.Service) {
	before, after := linksOf(t.services.Get(name)), linksOf(service)
	for _, link := range slices.Concat(before, after) {
		t.linked.Put(link.Gateway, name, slices.ContainsFunc(after, func(kept catalog.Link) bool { return kept.Gateway == link.Gateway }))
	}
}

func linksOf(service *merged.Service) []catalog.Link {
	if service == nil || service.Terminated == nil {
		return nil
	}
	return service.Terminated.Links
}

// terminatingView builds a gateway's view, without the services that its client may not stand in for.
func (t *tables) terminatingView(s *registeredSidecar, client Client) *View {
	isWithheld := map[auth.Proxy]bool{}
	for sidecar := range client.withheld.All {
		isWithheld[sidecar] = true
	}
	var served []catalog.ServiceName
	var standsInFor, withheld []auth.Proxy
	for _, name := range slices.SortedFunc(slices.Values(t.linked.Members(s.Service.Name)), merged.CompareNames) {
		if sidecar := (auth.Proxy{Service: auth.Service{Source: s.Source, Name: name}}); isWithheld[sidecar] {
			withheld = append(withheld, sidecar)
		} else {
			served, standsInFor = append(served, name), append(standsInFor, sidecar)
		}
	}
	view := t.encode(terminating.Plan(s.Sidecar, served, t.catalog), client.requests, nil)
	view.StandsInFor, view.Withheld = standsInFor, withheld
	return view
}

// staleLinkRules names the access rules of a terminating gateway that may be out of date, and have not been narrowed meanwhile.
func (t *tables) staleLinkRules(view *View) (names []string) {
	if !t.staleMesh.Get(struct{}{}) {
		return nil
	}
	stale := map[string]bool{}
	for _, identity := range view.Identities {
		callers := terminating.Callers(t.shapes.Get(identity.Service).Terminated)
		scope := translate.Target{Service: identity.Service}.Name()
		stale[scope] = callers.ByIntentions && !t.meshRulesChanged(&merged.Sidecar{Identity: identity, Inbound: &merged.Inbound{Callers: callers}})
	}
	for _, rules := range view.Sets[resource.Extension] {
		if _, scope, _ := strings.Cut(rules.Name, rbac.ScopeSeparator); stale[scope] {
			names = append(names, rules.Name)
		}
	}
	return names
}
