package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/text/suggest"
)

// Endpoints lists the instances of one service, or with "" of all.
func (in *Inspector) Endpoints(_ context.Context, service string) ([]admin.Endpoint, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	services := in.catalog.Services()
	if service != "" {
		found, err := findService(services, service)
		if err != nil {
			return nil, err
		}
		services = []*merged.Service{found}
	}
	count := 0
	for _, s := range services {
		count += len(s.Endpoints)
	}
	endpoints := make([]admin.Endpoint, 0, count)
	reports := in.Reports()
	for _, s := range services {
		memberships := describeMemberships(s)
		for _, e := range s.Endpoints {
			endpoint := describeEndpoint(s, e)
			endpoint.Backends = memberships[instanceKey{e.Source, e.Node, e.ID}]
			endpoint.Traffic, endpoint.Envoy = reports.Endpoint(s, e)
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints, nil
}

// instanceKey names an instance within a service, which may be a pool.
type instanceKey struct{ source, node, id string }

// describeMemberships returns the backends that each instance of a service is in.
func describeMemberships(s *merged.Service) map[instanceKey][]admin.Membership {
	memberships := map[instanceKey][]admin.Membership{}
	for _, backend := range s.Backends {
		for _, e := range backend.Endpoints {
			key := instanceKey{e.Source, e.Node, e.ID}
			memberships[key] = append(memberships[key], admin.Membership{
				Gateway: backend.Fleet, Backend: backend.Name.String(),
				Address: e.Address.Host, Port: e.Address.Port, Serving: e.Serving(), Reason: e.Why(time.Now()),
			})
		}
	}
	return memberships
}

func describeEndpoint(s *merged.Service, e merged.Endpoint) admin.Endpoint {
	endpoint := admin.Endpoint{
		Service:        s.Name.Name,
		Namespace:      s.Name.Namespace,
		ID:             e.ID,
		Node:           e.Node,
		Source:         e.Source,
		Address:        e.Address.Host,
		Port:           e.Address.Port,
		SidecarAddress: e.SidecarAddress.Host,
		SidecarPort:    e.SidecarAddress.Port,
		Health:         e.Health,
		Serving:        e.Serving(),
		Standby:        e.Standby,
		Weight:         e.Weight,
		Reason:         e.Why(time.Now()),
		Zone:           e.Zone,
	}
	if s.Name.Datacenter != "" {
		endpoint.Service += "@" + s.Name.Datacenter
	}
	if e.Drain != nil {
		endpoint.Drain = new(admin.OverrideOf(*e.Drain))
	}
	if e.Check.Port != 0 {
		endpoint.CheckAddress, endpoint.CheckPort, endpoint.CheckedByEnvoy = e.Check.Host, e.Check.Port, true
	}
	if e.Canary {
		endpoint.Pool = "canary"
	}
	return endpoint
}

// findService returns the service that a user means by a name, or an error with the nearest name.
func findService(services []*merged.Service, text string) (*merged.Service, error) {
	for _, name := range []catalog.ServiceName{catalog.ParseServiceName(text, ""), {Namespace: catalog.DefaultNamespace, Name: text}} {
		if i := slices.IndexFunc(services, func(s *merged.Service) bool { return s.Name == name }); i >= 0 {
			return services[i], nil
		}
	}
	if i := slices.IndexFunc(services, func(s *merged.Service) bool { return s.Name.Datacenter != "" && s.Name.String() == text }); i >= 0 {
		return services[i], nil
	}
	names, asked := make([]string, len(services)), catalog.ParseServiceName(text, "")
	for i, s := range services {
		// A member of a pool leaves its own name on its instances' sidecars.
		if slices.ContainsFunc(s.Sidecars, func(sidecar merged.Sidecar) bool { return sidecar.Service == asked }) {
			return s, nil
		}
		names[i] = s.Name.String()
	}
	if meant := suggest.Closest(text, names); meant != "" {
		return nil, fmt.Errorf("service %q is not registered: did you mean %q?", text, meant)
	}
	return nil, fmt.Errorf("service %q is not registered", text)
}
