package traefik

import (
	"cmp"

	"github.com/muster/muster/internal/model/routing"
)

// readUDP reads the routers and services for UDP, which have no rule, middleware or TLS.
func (in *instance) readUDP(s section, name string) {
	if len(s.services) == 0 && len(s.routers) > 0 {
		s.services = in.implicit(name)
	}
	in.addUDPSection(s, in.addUDPService)
}

func (in *instance) addUDPSection(s section, addService func(*option, section)) {
	for _, o := range s.middlewares {
		o.reject("UDP has no middlewares, so its routers are refused", "remove it, and give the listener an address list")
		s.failedKey = withoutValue(o.key)
	}
	s.middlewares = nil
	in.addSection(s, nil, addService, in.addUDPRouter)
}

func (in *instance) addUDPService(o *option, s section) {
	m := in.membership(o, s)
	// Traefik passes over Connect here, since no sidecar carries UDP.
	m.ThroughSidecar = false
	m.Address.UDP = in.subject.Container != nil
	in.addMembership(o, s, m)
}

func (in *instance) addUDPRouter(o *option, s section) {
	route := routing.TCPRoute{UDP: true, Rule: routing.Always()}
	route.Name, route.Tags, route.Listeners = defaultPrefix+".udp.routers."+o.name, withoutValue(o.key), o.at("entrypoints").list()
	if in.fromFile() {
		route.Name, route.Tags = s.fileBackend(o.name).String(), o.origin()
	}
	service, served := s.service(o.at("service"))
	route.Steps, route.To = service.Steps, service.To
	o.finish()
	if key := cmp.Or(o.failedKey(), s.failedKey); key != "" {
		route.Steps = o.refusal(key)
	}
	if served {
		in.out.TCPRoutes = append(in.out.TCPRoutes, route)
	}
}
