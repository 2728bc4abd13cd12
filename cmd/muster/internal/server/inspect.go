package server

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/text/suggest"
)

// Status reports on sources, proxies and problems.
func (p *Pipeline) Status(context.Context) (admin.Status, error) { return p.status(), nil }

func (p *Pipeline) status() admin.Status {
	proxies, unapplied := p.proxies()
	return admin.Status{Sources: p.watcher.Sources(), Proxies: proxies, Problems: append(p.Problems(), unapplied...)}
}

// Problems lists what is wrong with the configuration, the sources and the connected proxies. It is never nil.
func (p *Pipeline) Problems() []catalog.Problem {
	return append(p.configProblems.All(), slices.Concat(p.fleets.problems.All(), p.door.problems.All(), p.door.keeper.Problems(), p.authority.problems.All(), p.watcher.Problems(), p.server.Problems(), p.launchProblems())...)
}

// Endpoints lists the instances of one service, or with "" of all.
func (p *Pipeline) Endpoints(_ context.Context, service string) ([]admin.Endpoint, error) {
	if !p.isReady() {
		return nil, admin.ErrNotReady
	}
	services := p.catalog.Services()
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
	for _, s := range services {
		memberships := describeMemberships(s)
		for _, e := range s.Endpoints {
			endpoint := describeEndpoint(s, e)
			endpoint.Backends = memberships[instanceKey{e.Source, e.Node, e.ID}]
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints, nil
}

type instanceKey struct{ source, node, id string }

func describeMemberships(s *merged.Service) map[instanceKey][]admin.Membership {
	memberships := map[instanceKey][]admin.Membership{}
	for _, backend := range s.Backends {
		for _, e := range backend.Endpoints {
			key := instanceKey{e.Source, e.Node, e.ID}
			memberships[key] = append(memberships[key], admin.Membership{
				Gateway: backend.Fleet, Backend: backend.Name.String(), Address: e.Address.Host, Port: e.Address.Port, Serving: e.Serving(), Reason: e.Reason,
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
		Reason:         e.Reason,
	}
	if e.Check.Port != 0 {
		endpoint.CheckAddress, endpoint.CheckPort, endpoint.CheckedByEnvoy = e.Check.Host, e.Check.Port, true
	}
	if e.Canary {
		endpoint.Pool = "canary"
	}
	return endpoint
}

func findService(services []*merged.Service, text string) (*merged.Service, error) {
	for _, name := range []catalog.ServiceName{catalog.ParseServiceName(text, ""), {Namespace: catalog.DefaultNamespace, Name: text}} {
		if i := slices.IndexFunc(services, func(s *merged.Service) bool { return s.Name == name }); i >= 0 {
			return services[i], nil
		}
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

// Render returns what a proxy would be sent.
func (p *Pipeline) Render(_ context.Context, proxy catalog.ProxyIdentity) (*render.Document, error) {
	if !p.isReady() {
		return nil, admin.ErrNotReady
	}
	resources, err := p.server.Render(proxy)
	if err != nil {
		return nil, err
	}
	return render.NewDocument(resources)
}

// FindSidecar resolves a sidecar's identity, after Read.
func (p *Pipeline) FindSidecar(identity catalog.ProxyIdentity) (*merged.Sidecar, error) {
	key, err := p.catalog.FindSidecar(identity)
	if err != nil {
		return nil, err
	}
	for sidecar := range p.sidecars() {
		if sidecar.SidecarKey == key {
			return sidecar, nil
		}
	}
	return nil, merged.ErrNotRegistered
}

func (p *Pipeline) sidecars() iter.Seq[*merged.Sidecar] {
	return func(yield func(*merged.Sidecar) bool) {
		for _, service := range p.catalog.Services() {
			for i := range service.Sidecars {
				if !yield(&service.Sidecars[i]) {
					return
				}
			}
		}
	}
}

func (p *Pipeline) isReady() bool {
	select {
	case <-p.server.Ready():
		return true
	default:
		return false
	}
}

// Release lets through what is held back.
func (p *Pipeline) Release() admin.Released {
	released := admin.Released{Released: append([]string{}, p.watcher.Release()...)}
	p.logger.Info("release asked for", zap.Strings("released", released.Released))
	return released
}
