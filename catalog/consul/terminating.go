package consul

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// serversService is the name under which Consul's servers are registered. No wildcard links it.
const serversService = "consul"

// maxServerName is the longest that Envoy accepts.
const maxServerName = 255

// wireLink is a service of a terminating-gateway entry. An exported-services entry has only the name in common.
type wireLink struct {
	Name, Namespace string
	catalog.LinkTLS
	DisableAutoHostRewrite bool
}

// fault says why a link cannot be served, or is empty.
func (l wireLink) fault() string {
	switch {
	case !isDefaultScope(l.Namespace):
		return "it is in a Consul Enterprise namespace, which is not supported"
	case (l.CertFile == "") != (l.KeyFile == "") || l.CertFile != "" && l.CAFile == "":
		return "a client certificate takes CertFile, KeyFile and CAFile together"
	case len(l.SNI) > maxServerName || strings.ContainsFunc(l.SNI, func(r rune) bool { return r <= ' ' }):
		return "its SNI is not a server name"
	}
	return ""
}

// reportLinks reports what a terminating-gateway entry asks for and cannot have.
func (r reporter) reportLinks(entry *wireConfigEntry) {
	for _, field := range entry.unknown {
		r.problem("the field "+field+" is not supported, and may be an access rule", "remove it; until then none of its services is served")
	}
	for _, link := range entry.Services {
		switch {
		case link.fault() != "":
			r.problem("service "+link.Name+": "+link.fault(), "correct it; until then it is not served")
		case link.CAFile != "" && link.SNI == "":
			r.warning("service "+link.Name+" has no SNI, so any certificate from its CAFile is accepted, as under Consul",
				"set SNI to the name in its certificate")
		case link.CAFile == "" && link.SNI != "":
			r.warning("service "+link.Name+" has an SNI and no CAFile, so it is dialled without TLS, as under Consul", "set CAFile")
		}
	}
}

// gatewayLinks has the links of all terminating gateways, by the name of the service in lower case, or under "*". One that
// cannot be served has no gateway's settings, and is there so that no wildcard takes its place.
type gatewayLinks map[string]map[string]*catalog.Link

func linksOf(all entries) gatewayLinks {
	links := gatewayLinks{}
	for key, entry := range all {
		if key.kind != api.TerminatingGateway || len(entry.unknown) > 0 {
			continue
		}
		for _, wire := range entry.Services {
			name := strings.ToLower(wire.Name)
			if !isDefaultScope(wire.Namespace) {
				continue
			}
			if links[name] == nil {
				links[name] = map[string]*catalog.Link{}
			}
			links[name][key.name] = nil
			if wire.fault() == "" {
				links[name][key.name] = &catalog.Link{Gateway: key.name, Wildcard: name == mesh.Anyone, TLS: wire.LinkTLS, KeepsHost: wire.DisableAutoHostRewrite}
			}
		}
	}
	return links
}

// of returns a service's links, sorted by gateway.
func (g gatewayLinks) of(name string, byWildcard bool) (links []catalog.Link) {
	named := g[strings.ToLower(name)]
	for _, link := range named {
		if link != nil {
			links = append(links, *link)
		}
	}
	for gateway, link := range g[mesh.Anyone] {
		if _, isNamed := named[gateway]; link != nil && !isNamed && byWildcard {
			links = append(links, *link)
		}
	}
	slices.SortFunc(links, func(a, b catalog.Link) int { return cmp.Compare(a.Gateway, b.Gateway) })
	return links
}

// addLinks adds to a registered service of this datacenter the gateways that link it. As in Consul, a wildcard takes every
// service with an instance that does not speak mTLS itself.
func (c centralConfig) addLinks(service *catalog.Service) {
	if len(c.links) == 0 || service.Name.Datacenter != "" || len(service.Instances) == 0 {
		return
	}
	name := service.Name.Name
	isPlain := slices.ContainsFunc(service.Instances, func(i catalog.Instance) bool { return !i.ConnectNative })
	if links := c.links.of(name, isPlain && name != serversService); len(links) > 0 {
		service.Terminated = c.terminated(service, links)
		service.Terminated.Subsets = lists.Map(c.subsets[name], func(s subset) string { return s.name })
	}
}

func (c centralConfig) terminated(service *catalog.Service, links []catalog.Link) *catalog.Terminated {
	r := reporter{problem.Service(service.Name), &service.Problems}
	terminated := &catalog.Terminated{Links: links, Protocol: r.config("its defaults", foldProxyKey).protocol(c.entries.protocol(service.Name.Name))}
	if guard := linkGuard(c.entries.defaults(service.Name.Name)); guard != "" {
		terminated.Refusal = guard + " is not supported, and may be an access rule"
		r.problem(terminated.Refusal, "remove it, or leave its terminating gateways with Consul; under Muster they deny every call to it")
	}
	return terminated
}

// linkGuard names a setting of a linked service's defaults that may be a rule on the calls through its gateways.
func linkGuard(defaults *wireConfigEntry) string {
	for _, extension := range defaults.EnvoyExtensions {
		arguments := reporter{problems: new([]catalog.Problem)}.config("", foldUpstreamKey, extension.Arguments)
		if arguments.text("ProxyType") == string(catalog.TerminatingGateway) && !extension.isHarmless() {
			return "Envoy extension " + extension.Name
		}
	}
	switch {
	case isSet(defaults.RateLimits):
		return "RateLimits of its service-defaults"
	case len(defaults.unknown) > 0:
		return "the field " + defaults.unknown[0] + " of its service-defaults"
	}
	return ""
}

// destinations lists the names that have a Destination entry.
func (e entries) destinations() (names []string) {
	for key, entry := range e {
		if key.kind == api.ServiceDefaults && entry.Destination != nil {
			names = append(names, entry.Name)
		}
	}
	return names
}

// mapDestinationEntry maps the Destination entry of a name that is not registered. It reports false if there is none.
func (c centralConfig) mapDestinationEntry(name string) (service catalog.Service, exists bool) {
	entry := c.entries.defaults(name)
	if entry.Destination == nil || entry.Name != name {
		return service, false
	}
	service.Name = serviceName(name)
	r, port := reporter{entry.subject(), &service.Problems}, entry.Destination.Port
	service.Terminated = c.terminated(&service, c.links.of(name, true))
	service.Terminated.Destination = true
	if len(service.Terminated.Links) == 0 {
		r.problem("no terminating gateway links its Destination", "add it to a terminating-gateway entry; until then calls to its addresses fail")
	}
	if port < 1 || port > math.MaxUint16 {
		r.problem(fmt.Sprintf("port %d is out of range", port), "choose one from 1 to 65535; until then it has no addresses")
		return service, true
	}
	for _, host := range lists.SortedSet(entry.Destination.Addresses) {
		// Consul's server name for an address has this in the place of a subset.
		subset := "destination." + strings.NewReplacer(".", "-", ":", "-").Replace(host)
		if slices.ContainsFunc(service.Terminated.Subsets, func(other string) bool { return strings.EqualFold(other, subset) }) {
			r.problem("a gateway cannot tell address "+host+" from another, as their server names are the same",
				"give it an entry of its own; until then it is left out")
			continue
		}
		service.Terminated.Subsets = append(service.Terminated.Subsets, subset)
		service.Instances = append(service.Instances, catalog.Instance{
			ID: host, Address: catalog.Address{Host: host, Port: uint16(port)}, Subsets: []string{subset}, Origin: "service-defaults " + name,
		})
	}
	slices.Sort(service.Terminated.Subsets)
	return service, true
}

// standInFor turns a terminating gateway of another datacenter into a proxy of a service that Consul lists it for.
func (e *wireEntry) standInFor(service string) {
	if e.Service.gatewayKind() == catalog.TerminatingGateway {
		e.Service.Kind, e.Service.Tags, e.inEverySubset = kindConnectProxy, nil, true
		e.Service.Proxy = &wireProxy{DestinationServiceName: service, DestinationServiceID: e.Service.ID}
	}
}
