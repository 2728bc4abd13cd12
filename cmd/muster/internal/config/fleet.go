package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// Fleet converts the keys into a fleet: it checks them against each other, and fills in their defaults. It reads no file, so
// the result lacks its certificates and its CA.
func (g Gateway) Fleet() (*fleet.Fleet, error) {
	f := &fleet.Fleet{
		Name:        g.Name,
		Default:     g.Default,
		Namespaces:  g.Namespaces,
		MeshName:    g.MeshName,
		Provisional: g.Implied,
		Ports:       g.TCPPorts,
		Tags: fleet.Tags{
			Domain: string(g.Domain), ExposeByDefault: g.ExposeByDefault,
			Traefik: g.Traefik, Fabio: g.Fabio, MarathonLB: g.MarathonLB,
		},
		AccessLog: g.AccessLog,
	}
	if len(f.Namespaces) == 0 {
		f.Namespaces = []string{catalog.DefaultNamespace}
	}
	for _, dialect := range g.Dialects {
		if !slices.Contains(f.Tags.Dialects, dialect) {
			f.Tags.Dialects = append(f.Tags.Dialects, dialect)
		}
	}
	if f.AccessLog.Path != "" {
		f.AccessLog.Format = cmp.Or(f.AccessLog.Format, fleet.TextLog)
	}
	middlewares := middlewareIndex{}
	// Each of these may read what those before it have added. The first mistake is the one reported.
	return f, cmp.Or(
		g.addListeners(f), g.addHosts(f), g.addMiddlewares(f, middlewares), g.addRoutes(f, middlewares),
		g.checkCertificates(), g.Tracing.addTo(f), g.addPatches(f),
	)
}

func (g Gateway) addListeners(f *fleet.Fleet) error {
	needsHTTP := func(kind routing.Strictness) bool { return kind != routing.StrictIdle }
	for _, l := range g.Listeners {
		listener := fleet.Listener{
			Name:            l.Name,
			Address:         netip.AddrPort(l.Address),
			Protocol:        cmp.Or(l.Protocol, fleet.HTTP),
			Routes:          cmp.Or(l.Routes, fleet.AllRoutes),
			Passthrough:     l.Passthrough,
			RedirectToHTTPS: uint16(l.RedirectToHTTPS.Port),
			ProxyProtocol:   l.ProxyProtocol,
			TrustedHops:     uint32(l.TrustedHops),
			HTTP:            routing.NewHTTPOptions(l.Strict, l.Upgrades),
		}
		// A TCP port is usually meant for one service, which a route that names no listener could displace.
		if l.Protocol == fleet.TCP {
			listener.Routes = cmp.Or(l.Routes, fleet.NamedRoutes)
		}
		switch {
		case l.Passthrough && l.Protocol != fleet.HTTPS:
			return l.Key("passthrough").Errorf("it is for https listeners; a tcp listener passes TLS through as it is")
		case l.TrustedHops > 0 && l.Protocol == fleet.TCP:
			return l.Key("trusted_hops").Errorf("a tcp listener sees no X-Forwarded-For; it may want proxy_protocol")
		case len(l.Upgrades) > 0 && l.Protocol == fleet.TCP:
			return l.Key("upgrades").Errorf("a tcp listener reads no HTTP, so every upgrade passes it")
		case l.Protocol == fleet.TCP && slices.ContainsFunc(l.Strict, needsHTTP):
			return l.Key("strict").Errorf("a tcp listener reads no HTTP, so only %s applies to it", routing.StrictIdle)
		case l.RedirectToHTTPS.Enabled && listener.Protocol != fleet.HTTP:
			return l.Key("redirect_to_https").Errorf("it is for http listeners")
		case l.RedirectToHTTPS.Enabled && l.RedirectToHTTPS.Port == 0:
			secure := slices.IndexFunc(g.Listeners, func(other Listener) bool { return other.Protocol == fleet.HTTPS })
			if secure < 0 {
				return l.Key("redirect_to_https").Errorf("the fleet has no https listener: add one, or give the port in place of true")
			}
			listener.RedirectToHTTPS = netip.AddrPort(g.Listeners[secure].Address).Port()
		}
		f.Listeners = append(f.Listeners, listener)
	}
	return nil
}

func (g Gateway) checkCertificates() error {
	for _, c := range g.Certificates {
		if (c.Folder == "") == (c.CertFile == "") || c.Folder != "" && c.KeyFile != "" {
			return c.Errorf("want either cert_file and key_file, or folder")
		}
	}
	return nil
}

func (t Tracing) addTo(f *fleet.Fleet) error {
	percent := *cmp.Or(t.SamplePercent, new(100.0))
	switch {
	case percent < 0 || percent > 100:
		return t.Key("sample_percent").Errorf("%v is not from 0 to 100", percent)
	case t.Collector.Port != 0:
		f.Tracing = fleet.Tracing{Collector: catalog.Address(t.Collector), ServiceName: cmp.Or(t.ServiceName, f.Name), SamplePercent: percent}
	case t.ServiceName != "" || t.SamplePercent != nil:
		return t.Errorf("it needs a collector")
	}
	return nil
}

func (g Gateway) addPatches(f *fleet.Fleet) error {
	for _, p := range g.Patches {
		named := slices.DeleteFunc([]fleet.Patch{
			{Kind: fleet.ListenerPatch, Name: p.Listener},
			{Kind: fleet.HTTPPatch, Name: p.HTTP},
			{Kind: fleet.ClusterPatch, Name: p.Cluster},
			{Kind: fleet.RoutePatch, Name: p.Route},
		}, func(patch fleet.Patch) bool { return patch.Name == "" })
		if len(named) != 1 {
			return p.Errorf("want exactly one of listener, http, cluster and route")
		}
		if p.Merge == "" {
			return p.Errorf("it has nothing to merge")
		}
		patch := named[0]
		patch.Merge, patch.Origin = string(p.Merge), fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Field)
		f.Patches = append(f.Patches, patch)
	}
	return nil
}
