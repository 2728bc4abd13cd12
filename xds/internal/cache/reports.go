package cache

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unique"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/reportlog"
)

// Reporting returns the same client in an Envoy whose bootstrap has the cluster for reports. Only its listeners differ.
func (c Client) Reporting() Client {
	c.reports = !c.kind.Proxyless
	return c
}

// DisableReports leaves the logs for reports out of every listener. It must be called before the first change is applied.
func (c *Cache) DisableReports() { c.tables.reportsOff = true }

// addReportLogs gives the listeners of a view that is being built their logs, if its client reports.
func (t *tables) addReportLogs(client Client, view *View) {
	if client.reports && !t.reportsOff {
		view.Sets[resource.Listener] = lists.Map(view.Sets[resource.Listener], t.loggedListeners.Get)
	}
}

// loggedListener returns a listener with its logs. Reports must cost no traffic, so one that cannot take them stays as it is.
func (t *tables) loggedListener(plain *resource.Resource) *resource.Resource {
	// The callers of a service count its requests, so its own sidecar tells only of failures.
	logged := t.count(reportlog.AddTo(plain, IsInbound(plain.Name)))
	return cmp.Or(logged.resource, plain)
}

// IsInbound reports whether the named listener is one by which a sidecar leads to its own application.
func IsInbound(listener string) bool {
	return strings.HasPrefix(listener, "inbound:") || strings.HasPrefix(listener, "exposed:")
}

// TargetOf returns what one of the view's clusters leads to, unless that is the proxy's own application or the like.
func (v *View) TargetOf(cluster string) (_ unique.Handle[translate.Target], found bool) {
	target, found := v.targets[cluster]
	if !found {
		target, found = v.servers[cluster]
	}
	return target, found
}

func (v *View) addServers(cluster string, target translate.Target) {
	if v.servers == nil {
		v.servers = map[string]unique.Handle[translate.Target]{}
	}
	v.servers[cluster] = unique.Make(target)
}

// Destination is what a target means in reports.
type Destination struct {
	// Service is the name under which its requests are counted, as [traffic.Flow] describes it.
	Service string
	// Instances are the addresses that proxies are sent for it, each with the service that it belongs to.
	Instances map[netip.AddrPort]string
}

// DestinationOf returns what a target means now.
func (c *Cache) DestinationOf(target translate.Target) Destination {
	c.mu.Lock()
	t := c.tables
	members := t.members.Get(target)
	var services []*merged.Service
	isDatacenter := target.Via != "" && target.Service.Name == ""
	switch {
	case target.IsBackend():
		services = t.backersOf(target)
	case isDatacenter:
		services = t.meshGatewaysOf(target.Service.Datacenter)
	case target.Via == "":
		for _, failover := range t.failovers.Get(mesh.Target{Service: target.Service, Subset: target.Subset}) {
			services = append(services, t.services.Get(failover.Service))
		}
	}
	c.mu.Unlock()

	d := Destination{Service: target.String(), Instances: make(map[netip.AddrPort]string, len(members))}
	if (target.IsBackend() || isDatacenter) && len(services) == 1 {
		d.Service = services[0].Name.String()
	}
	for _, member := range members {
		d.Instances[member.Address] = d.Service
	}
	for _, service := range slices.DeleteFunc(services, func(s *merged.Service) bool { return s == nil }) {
		for address := range dialled(service, target) {
			if _, isMember := d.Instances[address]; isMember {
				d.Instances[address] = service.Name.String()
			}
		}
	}
	return d
}

// dialled returns the addresses that a service gives to a target: its own, or those of its part in a backend.
func dialled(service *merged.Service, target translate.Target) map[netip.AddrPort]struct{} {
	endpoints := service.Endpoints
	if target.IsBackend() {
		endpoints = nil
		for _, backend := range service.Backends {
			if backend.Fleet == target.Fleet && backend.Name == target.Backend {
				endpoints = append(endpoints, backend.Endpoints...)
			}
		}
	}
	addresses := map[netip.AddrPort]struct{}{}
	for _, endpoint := range endpoints {
		for _, address := range endpoint.Dial {
			addresses[address] = struct{}{}
		}
	}
	return addresses
}

// CallerOf returns the name under which the requests of a proxy are counted. fleet is that of its identity, if it has one.
func CallerOf(kind *Kind, fleet string, sidecar merged.SidecarKey, gateway catalog.GatewayKind) traffic.Caller {
	caller := traffic.Caller{Kind: cmp.Or(string(gateway), kind.Name), Name: fleet}
	if sidecar.ProxyID != "" {
		caller.Name = sidecar.Service.String()
	}
	return caller
}
