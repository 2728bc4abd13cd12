package survey

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// Egress describes the egress of a name, or returns nil.
func (s *Survey) Egress(name string) *explain.Egress {
	if s.Mesh.Sidecars == nil || s.Mesh.Sidecars.Egress[name] == nil {
		return nil
	}
	egress := s.Mesh.Sidecars.Egress[name]
	target := s.target(sidecar.EgressCluster(egress).Target)
	host := explain.Instance{
		Service: target.Name, ID: egress.Authority, Source: "config", Address: egress.Address.String(), Health: catalog.Passing,
		Serving: !egress.LacksAuthorities(), Reason: "address from the configuration, which each sidecar resolves and dials for itself",
	}
	if !host.Serving {
		host.Reason = "it is not dialled, since there are no authorities to verify it with: give it a ca_file that can be read"
	}
	return &explain.Egress{
		Key: name,
		Destination: explain.Destination{
			Target: target, Instances: func() []explain.Instance { return []explain.Instance{host} },
			Admit: func(func(routing.Match) bool) explain.Admission {
				return explain.Admission{Ruling: explain.Ruling{Allowed: true}}
			},
		},
		Allows: func(caller *merged.Service) bool {
			return egress.Allows(caller.Name) || slices.ContainsFunc(caller.Sidecars, func(s merged.Sidecar) bool { return egress.Allows(s.Service) })
		},
	}
}
