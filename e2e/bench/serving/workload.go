package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/nodeid"
)

const (
	// sharedService is an upstream of every sidecar. All others are ordinary.
	sharedService = 0
	fleetName     = "edge"
	instancePort  = 8080
)

// workload is a made-up catalog. Every service has a route on the fleet, and upstreams of its own.
type workload struct{ Services, Instances, Upstreams int }

// move is a change: the first instance of a service gets a new port.
type move struct {
	Service int
	Port    uint16
}

func (w workload) check(sidecars int) error {
	switch {
	case w.Upstreams < 1 || w.Upstreams >= w.Services:
		return errors.New("-upstreams must be at least 1, and less than -services")
	case w.Services > 1<<16 || w.Instances > 250:
		return errors.New("there are addresses for at most 65536 services of 250 instances")
	case sidecars > w.Services*w.Instances:
		return fmt.Errorf("%d sidecars need as many instances, and there are %d", sidecars, w.Services*w.Instances)
	}
	return nil
}

func serviceName(service int) string { return fmt.Sprintf("service-%04d", service) }

func instanceID(service, instance int) string {
	return fmt.Sprintf("%s-%d", serviceName(service), instance)
}

// instanceIP is never dialled.
func instanceIP(service, instance int) string {
	return netip.AddrFrom4([4]byte{10, byte(service >> 8), byte(service), byte(instance + 1)}).String()
}

// upstream spreads the callers evenly over the ordinary services.
func (w workload) upstream(caller, position int) int {
	if position == 0 {
		return sharedService
	}
	ordinary := w.Services - 1
	return 1 + (caller+position*(ordinary/w.Upstreams))%ordinary
}

// registration has the tags on every instance, as in Consul and Nomad.
func (w workload) registration(m move) catalog.Service {
	name := serviceName(m.Service)
	tags := []string{"muster.protocol=http", "muster.host=" + name + ".test"}
	for position := range w.Upstreams {
		tags = append(tags, fmt.Sprintf("muster.upstream.%s=%d", serviceName(w.upstream(m.Service, position)), 9000+position))
	}
	service := catalog.Service{Name: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name}, Instances: make([]catalog.Instance, w.Instances)}
	for i := range service.Instances {
		ip, own := instanceIP(m.Service, i), make([]string, len(tags))
		for t, tag := range tags {
			own[t] = strings.Clone(tag)
		}
		service.Instances[i] = catalog.Instance{
			ID: instanceID(m.Service, i), Node: catalog.Node{Name: ip, Address: ip}, Address: catalog.Address{Host: ip, Port: instancePort}, Tags: own,
		}
	}
	service.Instances[0].Address.Port = m.Port
	return service
}

// A role is what proxies with the same configuration have in common: the number of the service
// that they are sidecars of, or else gatewayRole. It travels as the node's cluster.
type role int

func (w workload) gatewayRole() role { return role(w.Services) }

func (r role) String() string { return fmt.Sprint("role-", int(r)) }

func (w workload) identity(r role, member int) catalog.ProxyIdentity {
	if r == w.gatewayRole() {
		return catalog.ProxyIdentity{Gateway: fleetName}
	}
	return catalog.ProxyIdentity{ID: instanceID(int(r), member), Node: instanceIP(int(r), member)}
}

func (w workload) node(r role, member int) *corev3.Node {
	node := nodeid.Node(w.identity(r, member), r.String())
	node.UserAgentName = "envoy"
	return node
}
