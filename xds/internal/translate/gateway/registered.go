package gateway

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
)

// An ingress or API gateway that is registered in Consul is planned as a fleet whose listeners and routes all come from its
// entries. No service's tags are read for it.

// registration is what the planner knows of such a gateway.
type registration struct {
	name mesh.GatewayName
	// services are by the name of the route that leads to them.
	services map[string][]mesh.GatewayService
}

// registeredLeaf returns the leaf of such a gateway. It is always Consul's: the right to register a name there gives no
// identity of the built-in authority.
func registeredLeaf(name string) translate.LeafRef {
	service := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name}
	return translate.LeafRef{Secret: translate.LeafSecret, Identity: mesh.Identity{Authority: mesh.Consul, Service: service}}
}

// RegisteredPlan is the plan that all instances of a registered gateway share. Its listeners are on the unspecified address.
type RegisteredPlan struct {
	PlannedFleet
	// Certificates are the secrets of the entries' certificates. One whose key is not known is left out, so that a proxy keeps its own.
	Certificates []translate.Secret
	Problems     []catalog.Problem
}

// servedLeafSecret is the secret in which listeners serve the gateway's leaf.
var servedLeafSecret = translate.CertificateSecret("~leaf")

// IsFromEntry reports whether a secret of a registered gateway is that of a certificate's entry.
func IsFromEntry(secret string) bool {
	return strings.HasPrefix(secret, translate.CertificateSecret("")) && secret != servedLeafSecret
}

// PlanRegistered returns the plan of a registered gateway.
func PlanRegistered(name mesh.GatewayName, gateway *mesh.Gateway, services translate.Catalog) (plan RegisteredPlan) {
	f := &fleet.Fleet{
		Name: name.Name, Registered: name.Kind, Namespaces: []string{catalog.DefaultNamespace},
		// This one stands for the certificates of whichever listener.
		Certificates: []fleet.CertificateUse{{Name: "registered"}},
	}
	e := &Exposure{
		Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name.Name}, Source: mesh.ConsulSource, isIngress: true,
		registration: &registration{name: name, services: map[string][]mesh.GatewayService{}},
	}
	for _, l := range gateway.Listeners {
		f.Listeners = append(f.Listeners, fleetListener(l))
		e.addRoutes(l)
	}
	services.Fleets = func() []*fleet.Fleet { return []*fleet.Fleet{f} }
	services.Ingress = func(string) *mesh.Ingress { return nil }
	plan.Fleet = f
	plan.Plan, plan.Problems = PlanFleet(f, []*Exposure{e}, services, nil, &Cache{})
	// These are for filters that only a fleet's listeners have.
	plan.Plan.RateLimits, plan.Plan.KeySets = nil, nil
	for i := range plan.Plan.Listeners {
		spec := &plan.Plan.Listeners[i]
		l := lists.Find(gateway.Listeners, func(l mesh.GatewayListener) bool { return l.Port == spec.Address.Port() })
		spec.TLS, spec.Registered = l.TLS, &listeners.Registered{Protocol: l.Protocol, MaxRequestHeadersKB: l.MaxRequestHeadersKB}
		spec.Registered.Guarded = slices.ContainsFunc(l.Routes, func(route mesh.GatewayRoute) bool { return guards(route.Steps) })
		for _, certificate := range l.Certificates {
			spec.Registered.Certificates = append(spec.Registered.Certificates, plan.addCertificate(certificate))
			if certificate.IsLeaf() {
				plan.Plan.Leaves = lists.AppendNew(plan.Plan.Leaves, servedLeaf(name.Name, gateway.LeafHosts))
			}
		}
	}
	return plan
}

// servedLeaf returns the leaf that a gateway serves to its clients.
func servedLeaf(name string, hosts []string) translate.LeafRef {
	ref := registeredLeaf(name)
	ref.Secret, ref.Identity.Hosts = servedLeafSecret, strings.Join(hosts, " ")
	return ref
}

// addCertificate adds the secret of a certificate, if Muster has that, and returns how a listener refers to it.
func (p *RegisteredPlan) addCertificate(c mesh.GatewayCertificate) listeners.Certificate {
	secret := translate.Secret{
		Name: translate.CertificateSecret(c.Name), ByPath: c.KeyPath != "",
		Chain: fleet.File{Path: c.ChainPath, Content: c.Chain}, Key: fleet.File{Path: c.KeyPath, Content: c.Key()},
	}
	switch {
	case c.IsLeaf():
		return listeners.Certificate{Secret: servedLeafSecret}
	case c.SDSCluster != "":
		return listeners.Certificate{Secret: c.Name, SDSCluster: c.SDSCluster}
	case secret.Key != fleet.File{}:
		p.Certificates = lists.AppendNew(p.Certificates, secret)
	}
	return listeners.Certificate{Secret: secret.Name}
}

func listenerName(port uint16) string { return "port:" + strconv.Itoa(int(port)) }

func fleetListener(l mesh.GatewayListener) fleet.Listener {
	protocol := fleet.HTTP
	switch {
	case l.Protocol == catalog.TCP:
		protocol = fleet.TCP
	case lists.Every(l.Routes, func(route mesh.GatewayRoute) bool { return route.TLS }):
		protocol = fleet.HTTPS
	case len(l.Certificates) > 0:
		protocol = fleet.Auto
	}
	return fleet.Listener{
		Name: listenerName(l.Port), Address: netip.AddrPortFrom(netip.IPv4Unspecified(), l.Port), Protocol: protocol, Routes: fleet.NamedRoutes,
	}
}

// addRoutes adds the routes of a listener, with precedences that keep their order.
func (e *Exposure) addRoutes(l mesh.GatewayListener) {
	for i, route := range l.Routes {
		placement := routing.Placement{
			Name: strconv.Itoa(int(l.Port)) + "/" + route.Name, Tags: route.Origin,
			Gateways: []string{e.Service.Name}, Listeners: []string{listenerName(l.Port)},
		}
		// One match of a rule may answer by itself while another forwards.
		if len(route.To) == 0 {
			placement.Name += "~answer"
		}
		e.registration.services[placement.Name] = route.To
		transport, tls := routing.PlainOnly, routing.IgnoreTLS
		if route.TLS {
			transport, tls = routing.TLSOnly, routing.TerminateTLS
		}
		if l.Protocol == catalog.TCP {
			e.TCPRoutes = append(e.TCPRoutes, routing.TCPRoute{Placement: placement, Rule: routing.Always(), TLS: tls, Steps: route.Steps})
		} else {
			e.Routes = append(e.Routes, routing.Route{
				Placement: placement, Rule: routing.Rule{route.Match}, Precedence: len(l.Routes) - i, Transport: transport, Steps: route.Steps,
			})
		}
	}
}

// findServices gives a registered gateway's route its clusters. With one service it follows that one's whole discovery chain.
// With several, each share goes where its chain sends the requests that meet no route.
func (p *planner) findServices(r *resolvedRoute) {
	services := r.owner.registration.services[r.Name]
	var total float64
	for _, service := range services {
		total += float64(service.Weight)
	}
	for _, service := range services {
		name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: service.Name}
		chain := cmp.Or(p.Chain(name), translate.DirectChain(name))
		to := routing.Destination{Service: name, Upstream: routing.Upstream{Protocol: service.Protocol, Limits: service.Limits}}
		clusterOf := func(resolver mesh.Resolver) translate.Cluster {
			return r.adapt(p.meshCluster(to, chain, resolver, service.PassiveHealthCheck))
		}
		last := mesh.Route{To: []mesh.Split{{Resolver: chain.Direct, Weight: 1}}}
		if !r.isTCP && len(chain.Routes) > 0 {
			last = chain.Routes[len(chain.Routes)-1]
		}
		if len(services) > 1 {
			r.to = append(r.to, translate.WeightedClusters(shareOf(last, service, total), clusterOf)...)
			continue
		}
		r.to = translate.WeightedClusters(last, clusterOf)
		if !r.isTCP {
			r.chainRoutes = lists.Map(chain.Routes, func(route mesh.Route) chainRoute {
				return chainRoute{route.Rule, route.Steps, translate.WeightedClusters(route, clusterOf)}
			})
		}
		// A chain of one route has no router, so any timeout is its resolver's, which Consul does not apply on an API gateway.
		if len(r.chainRoutes) == 1 && p.fleet.Registered == catalog.APIGateway {
			r.chainRoutes[0].steps = lists.Filter(r.chainRoutes[0].steps, func(step routing.Step) bool {
				_, isTimeout := step.(routing.Timeout)
				return !isTimeout
			})
		}
	}
}

// shareOf returns the splits of a chain's route as parts of a whole rule, whose services' weights add up to total.
func shareOf(route mesh.Route, service mesh.GatewayService, total float64) (share mesh.Route) {
	const whole = 1_000_000
	var sum float64
	for _, split := range route.To {
		sum += float64(split.Weight)
	}
	for _, split := range route.To {
		split.Weight = uint32(max(1, math.Round(whole*float64(service.Weight)/total*float64(split.Weight)/sum)))
		split.Steps = overlay(service.Steps, split.Steps)
		share.To = append(share.To, split)
	}
	return share
}

// overlay joins the steps of a registered gateway's route with those of the chain that it leads into. The gateway changes the
// path first, and has the last word on all else: Consul has Envoy apply an ingress entry's headers after a router's.
func overlay(gateway, chain []routing.Step) []routing.Step {
	editsPath := func(step routing.Step) bool {
		switch step.(type) {
		case routing.ReplacePath, routing.ReplaceRegex:
			return true
		}
		return false
	}
	isOverruled := func(step routing.Step) bool {
		header, isHeader := step.(routing.SetHeader)
		if added, isAdded := step.(routing.AddHeader); isAdded {
			header, isHeader = routing.SetHeader(added), true
		}
		return isHeader && slices.ContainsFunc(routing.StepsOf[routing.SetHeader](gateway), func(set routing.SetHeader) bool {
			return set.OnResponse == header.OnResponse && strings.EqualFold(set.Name, header.Name)
		})
	}
	return slices.Concat(lists.Filter(gateway, editsPath), slices.DeleteFunc(slices.Clone(chain), isOverruled), slices.DeleteFunc(slices.Clone(gateway), editsPath))
}
