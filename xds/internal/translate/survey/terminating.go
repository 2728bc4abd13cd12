package survey

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/endpoints"
	"github.com/muster/muster/xds/internal/translate/rbac"
	"github.com/muster/muster/xds/internal/translate/terminating"
)

// linksOf returns the links of a target that is dialled through terminating gateways, and nil for any other.
func (s *Survey) linksOf(target translate.Target) *merged.Terminated {
	if !target.Mesh || target.IsBackend() {
		return nil
	}
	if service := s.Service(target.Service); service != nil && service.Terminated != nil && !service.Terminated.Bypassed {
		return service.Terminated
	}
	return nil
}

// gatewayNames lists the terminating gateways that a target is dialled through.
func (s *Survey) gatewayNames(target translate.Target) []string {
	if terminated := s.linksOf(target); terminated != nil {
		return lists.Map(terminated.Links, func(link catalog.Link) string { return link.Gateway })
	}
	return nil
}

// markDeadEnds marks the gateways among some candidates as not serving, if they have no instance to pass a call on to. Callers
// cannot see that, and so do not turn to the standbys either.
func (s *Survey) markDeadEnds(target translate.Target, all []candidate) {
	if s.linksOf(target) == nil {
		return
	}
	beyond := translate.Target{Service: target.Service, Subset: target.Subset, Terminated: true}
	isGateway := func(c candidate) bool { return c.ofGateway && c.of.Name == target.Service && c.Serving }
	if len(endpoints.FailoverMembers(beyond, s.Traffic.Failovers, s.Service)) > 0 || !slices.ContainsFunc(all, isGateway) {
		return
	}
	for i, c := range all {
		switch {
		case isGateway(c):
			all[i].Serving, all[i].Reason = false, "it is a terminating gateway, and has no instance of "+target.Service.String()+" to dial"
		case c.Standby:
			all[i].Serving, all[i].Standby, all[i].Reason = false, false, "callers do not fail over while a terminating gateway is healthy"
		}
	}
}

// StandIn is one terminating gateway, in the place of one linked service.
type StandIn struct{ Node, ID, Service string }

// markWithheld marks the gateways among some candidates as not serving, if their credentials are not good for the service.
func (s *Survey) markWithheld(all []candidate) {
	for i, c := range all {
		if c.ofGateway && c.Serving && s.Withheld != nil && s.Withheld()[StandIn{c.Node, c.ID, c.Service}] {
			all[i].Serving, all[i].LacksRight = false, true
			all[i].Reason = "it is a terminating gateway whose credential may not write " + c.Service + ": callers dial it all the same, and it closes their connections"
		}
	}
}

// linkRules returns the rules that terminating gateways enforce for a linked service.
func linkRules(service *merged.Service) rbac.Inbound {
	return rbac.NewInbound(terminating.Identity(service.Name), terminating.Callers(service.Terminated), translate.IsHTTP(service.Terminated.Protocol))
}
