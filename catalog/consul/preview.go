package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/preview"
)

// firstSidecarPort is the first port that an agent assigns to a sidecar.
const firstSidecarPort = 21000

func init() { preview.Consul = previewRegistrations }

// previewRegistrations maps registrations that have not been made. If live is this package's source, that is under the
// configuration entries of its Consul.
func previewRegistrations(ctx context.Context, live catalog.Source, registrations []preview.Registration) (change preview.Change, err error) {
	ids, origins, byOwner := nameSet{}, map[string]string{}, map[string][]*wireEntry{}
	node := wireNode{Node: preview.Node, Address: preview.HostIP}
	var rules centralConfig
	if s, ok := live.(source); ok && len(registrations) > 0 {
		rules, node.Datacenter, err = readCentralConfig(ctx, s.client)
		if err != nil {
			return change, fmt.Errorf("consul: %w", err)
		}
	}
	for i, r := range registrations {
		services, err := asRegistered(r, firstSidecarPort+i)
		if err != nil {
			return change, fmt.Errorf("service %s: %w", r.Name, err)
		}
		for _, service := range services {
			if name, ok := owner(&service); ok {
				// It is taken to pass its checks.
				checks := []wireCheck{{ServiceID: service.ID, Status: string(catalog.Passing)}}
				byOwner[name] = append(byOwner[name], &wireEntry{Node: node, Service: service, Checks: checks})
			}
			ids[service.ID], origins[service.ID] = true, r.Origin
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byOwner)) {
		service := rules.mapService(serviceName(name), byOwner[name])
		for i := range service.Instances {
			service.Instances[i].Origin = origins[service.Instances[i].ID]
		}
		change.Services = append(change.Services, service)
	}
	change.Withdraw = preview.Withdrawing(func(_ catalog.ServiceName, live catalog.Instance) bool { return ids[live.ID] })
	return change, nil
}

func readCentralConfig(ctx context.Context, c *client) (rules centralConfig, datacenter string, err error) {
	defer c.servers.CloseIdleConnections()
	queries := newEntryQueries(c, nil)
	if err := queries.read(ctx); err != nil {
		return rules, "", err
	}
	// The agent's own datacenter comes first.
	datacenters, _, err := get[[]string](ctx, c, "catalog/datacenters", 0)
	return newCentralConfig(queries.take()), cmp.Or(append([]string{c.datacenter}, datacenters...)...), err
}

// asRegistered fills in what an agent does, and gives a sidecar_service its own registration.
func asRegistered(r preview.Registration, sidecarPort int) ([]wireService, error) {
	service := wireService{
		Kind: r.Kind, ID: cmp.Or(r.ID, r.Name), Service: r.Name, Tags: r.Tags, Meta: r.Meta, Address: r.Address, Port: r.Port,
		TaggedAddresses: map[string]api.ServiceAddress{}, Weights: (*api.AgentWeights)(r.Weights),
	}
	service.Connect.Native = r.Connect.Native
	for tag, pair := range r.TaggedAddresses {
		service.TaggedAddresses[tag] = pair
	}
	if r.Kind == kindConnectProxy || service.gatewayKind() != "" {
		service.Proxy = &wireProxy{}
		if len(r.Proxy) > 0 {
			if err := json.Unmarshal(r.Proxy, service.Proxy); err != nil {
				return nil, fmt.Errorf("proxy: %w", err)
			}
		}
	}
	if r.Connect.SidecarService == nil {
		return []wireService{service}, nil
	}
	s := *r.Connect.SidecarService
	s.Kind, s.Connect.SidecarService = kindConnectProxy, nil
	s.ID, s.Name = service.ID+"-sidecar-proxy", cmp.Or(s.Name, r.Name+"-sidecar-proxy")
	s.Address, s.Port = cmp.Or(s.Address, r.Address), cmp.Or(s.Port, sidecarPort)
	if len(s.Tags) == 0 {
		s.Tags = r.Tags
	}
	if len(s.Meta) == 0 {
		s.Meta = r.Meta
	}
	sidecar, err := asRegistered(s, 0)
	if err != nil {
		return nil, err
	}
	proxy := sidecar[0].Proxy
	proxy.DestinationServiceName = cmp.Or(proxy.DestinationServiceName, r.Name)
	proxy.DestinationServiceID = cmp.Or(proxy.DestinationServiceID, service.ID)
	if proxy.LocalServiceSocketPath == "" {
		proxy.LocalServiceAddress, proxy.LocalServicePort = cmp.Or(proxy.LocalServiceAddress, "127.0.0.1"), cmp.Or(proxy.LocalServicePort, r.Port)
	}
	return append(sidecar, service), nil
}
