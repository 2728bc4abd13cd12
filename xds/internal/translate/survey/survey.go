// Package survey describes the plans that are being served, in the terms of package explain.
package survey

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/endpoints"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// Survey is the [explain.Survey] of some plans. Nothing that is served depends on it.
type Survey struct {
	Planned      []gateway.PlannedFleet
	Mesh         mesh.State
	Service      func(catalog.ServiceName) *merged.Service
	Backers      func(translate.Target) []*merged.Service
	Traffic      translate.Traffic
	MeshGateways endpoints.MeshGateways
	Addresses    translate.Addresses
	// Withheld, unless it is nil, has what connected terminating gateways lack the right to.
	Withheld func() map[StandIn]bool

	// bySource and inferred keep what many callers in transparent mode have in common.
	bySource translate.IntentionsBySource
	inferred map[sidecar.Transparent][]sidecar.VirtualUpstream
}

func (s *Survey) catalog() translate.Catalog {
	return translate.Catalog{
		Shape:       func(name catalog.ServiceName) translate.Shape { return translate.ShapeOf(s.Service(name)) },
		Authorities: func() translate.Authorities { return translate.AuthoritiesOf(s.Mesh) },
		Intentions:  func(destination string) translate.Intentions { return translate.IntentionsFor(destination, s.Mesh) },
		Fleets:      s.fleets,
		Seniority: func(name catalog.ServiceName) merged.Seniority {
			return cmp.Or(s.Service(name), &merged.Service{}).Seniority
		},
		Traffic:   s.Traffic,
		Addresses: s.Addresses,
	}
}

func (s *Survey) fleets() []*fleet.Fleet {
	return lists.Map(s.Planned, func(f gateway.PlannedFleet) *fleet.Fleet { return f.Fleet })
}

// Fleets describes each fleet, with its plan traced back to the routes that were asked for.
func (s *Survey) Fleets() (fleets []explain.Fleet) {
	for _, planned := range s.Planned {
		f := explain.Fleet{Fleet: planned.Fleet}
		for _, l := range planned.Plan.Listeners {
			f.OpenListeners = append(f.OpenListeners, explain.Listener{
				Listener: l.Listener, OpenedByTags: l.OpenedByTags, SpeaksHTTP: l.SpeaksHTTP(), HasCertificate: len(l.Certificates) > 0,
				Patched: l.Patch+l.HTTPPatch != "", Owners: planned.Table(l.Name).Owners, Handshake: handshakes(l),
				HasCertificateFor: func(name string) bool {
					// Envoy picks among those of a registered gateway, some of which Muster cannot read.
					return l.Registered != nil || len(listeners.CertificatesFor(name, l.Certificates)) > 0
				},
				KeepsForwarded: l.Registered != nil, KeepsSpelling: !l.Normalizes(),
			})
		}
		for _, t := range planned.Trace() {
			f.PlannedRoutes = append(f.PlannedRoutes, s.complete(t, planned.Plan.Leaves))
		}
		fleets = append(fleets, f)
	}
	return fleets
}

// CertificateDemand returns what each fleet's routes need of ACME, by its name.
func (s *Survey) CertificateDemand() map[string]fleet.CertificateDemand {
	demands := map[string]fleet.CertificateDemand{}
	for _, planned := range s.Planned {
		demands[planned.Name] = planned.Plan.CertificateDemand
	}
	return demands
}

// handshakes returns the function that says how a listener begins an HTTP connection.
func handshakes(l listeners.Spec) func(overTLS bool, serverName string) explain.Handshake {
	return func(overTLS bool, serverName string) explain.Handshake {
		if !overTLS {
			return explain.Handshake{Label: l.Label(nil)}
		}
		h, completed := l.HandshakeFor(serverName)
		return explain.Handshake{Options: h.Name, TLSSettings: h.TLSSettings, Label: l.Label(&h), Refused: !completed}
	}
}

// Unplaced lists those of a service's routes that no fleet takes.
func (s *Survey) Unplaced(service *merged.Service) []explain.PlannedRoute {
	return gateway.Unplaced(service, s.fleets())
}

// complete fills in where a traced route leads. The leaves are its fleet's.
func (s *Survey) complete(t *gateway.TracedRoute, leaves []translate.LeafRef) *explain.PlannedRoute {
	identity := func(c translate.Cluster) mesh.Identity {
		return lists.Find(leaves, func(ref translate.LeafRef) bool { return ref.Secret == c.Mesh.Leaf }).Identity
	}
	for _, to := range s.destinations(t.Clusters, identity) {
		t.To = append(t.To, to.Target)
	}
	if t.TCP != nil {
		only := explain.Case{Outcome: routing.Outcome{When: t.TCP.Conditions()}, To: s.destinations(t.TCP.To, identity)}
		for _, list := range t.TCP.AddressLists {
			list.Depth, list.Excluded = 0, nil
			only.Steps = append(only.Steps, list)
		}
		t.Cases, t.PlainOnly = []explain.Case{only}, t.TCP.PlainOnly
		t.Handshake = explain.Handshake{Options: t.TCP.Handshake.Name, TLSSettings: t.TCP.Handshake.TLSSettings}
	}
	for _, rule := range t.Rules {
		var auth []explain.Destination
		for _, call := range rule.Calls {
			if isAskedForAuth(rule, call) {
				auth = append(auth, s.destination(call.Cluster, identity(call.Cluster)))
			}
		}
		for _, c := range cases(rule, s.destinations(rule.To, identity)) {
			c.Auth = auth
			t.Cases = append(t.Cases, c)
		}
		t.Patched = t.Patched || rule.Patch != ""
	}
	return &t.PlannedRoute
}

// isAskedForAuth reports whether a rule's call is that of a forward auth.
func isAskedForAuth(rule *routetable.Rule, call routetable.Call) bool {
	return slices.ContainsFunc(rule.Outcomes, func(o routing.Outcome) bool {
		asks := func(auth routing.ForwardAuth) bool { return auth.To == call.To && auth.Host == call.Host }
		return slices.ContainsFunc(routing.StepsOf[routing.ForwardAuth](o.Steps), asks)
	})
}

// cases describes a rule as the routes that Envoy is sent for it.
func cases(rule *routetable.Rule, to []explain.Destination) (cases []explain.Case) {
	refuse := func(matches []routing.Match) {
		for _, match := range matches {
			cases = append(cases, explain.Case{Outcome: routetable.Refusing(match), Ambiguous: true})
		}
	}
	refuse(rule.Ambiguous.Before)
	for _, outcome := range rule.Outcomes {
		cases = append(cases, explain.Case{Outcome: outcome, To: to})
	}
	refuse(rule.Ambiguous.After)
	return cases
}

// Upstreams describes the distinct upstream listeners of a service's sidecars.
func (s *Survey) Upstreams(service *merged.Service) (upstreams []explain.UpstreamRoute) {
	type key struct {
		merged.Upstream
		mesh.Identity
	}
	seen := map[key]bool{}
	for i := range service.Sidecars {
		caller := &service.Sidecars[i]
		identity := func(translate.Cluster) mesh.Identity { return caller.Identity }
		for _, upstream := range caller.Upstreams {
			if seen[key{upstream, caller.Identity}] || caller.Refusal != "" {
				continue
			}
			seen[key{upstream, caller.Identity}] = true
			described := explain.UpstreamRoute{Upstream: upstream, ToEgress: sidecar.LeadsToEgress(caller, upstream, s.catalog())}
			for _, rule := range sidecar.UpstreamRules(caller, upstream, s.catalog()) {
				described.Cases = append(described.Cases, cases(&rule, s.destinations(rule.To, identity))...)
			}
			upstreams = append(upstreams, described)
		}
	}
	return upstreams
}

// FromService describes where a service would get to, if it had the upstream.
func (s *Survey) FromService(caller, to *merged.Service) explain.Destination {
	var identity mesh.Identity
	if len(caller.Sidecars) > 0 {
		identity = caller.Sidecars[0].Identity
	} else if len(caller.Identities) > 0 {
		identity = caller.Identities[0]
	}
	shape := translate.ShapeOf(to)
	shape.Meshed = shape.Meshed || shape.Terminated != nil && callsAsConnect(caller)
	return s.destination(translate.ServiceCluster(translate.Target{Service: to.Name}, shape), identity)
}

// FromFleet describes where a fleet would get to, if it had a route.
func (s *Survey) FromFleet(name string, to *merged.Service) explain.Destination {
	var identity mesh.Identity
	if f := lists.Find(s.fleets(), func(f *fleet.Fleet) bool { return f.Name == name }); f != nil && len(to.Identities) > 0 {
		identity = translate.FleetIdentity(f, to.Identities[0].Authority)
	}
	return s.destination(translate.ServiceCluster(translate.Target{Service: to.Name}, translate.ShapeOf(to)), identity)
}
