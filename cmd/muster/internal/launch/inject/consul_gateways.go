package inject

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
)

// connectSpec is the part of a service's connect block that makes it one of Consul's gateways, or redirects its group's traffic.
type connectSpec struct {
	Gateway        *struct{ Ingress, Terminating, Mesh *struct{} }
	SidecarTask    *struct{}
	SidecarService struct {
		Proxy struct{ TransparentProxy *redirectSpec }
	}
}

// gatewayKind returns the kind of gateway that Nomad registers a service as, or "". An API gateway has no block, and is
// declared by the service's own kind.
func (s serviceSpec) gatewayKind() (kind catalog.GatewayKind) {
	switch block := s.Connect.Gateway; {
	case block == nil:
		if kind.UnmarshalText([]byte(s.Kind)) != nil {
			return ""
		}
		return kind
	case block.Ingress != nil:
		return catalog.IngressGateway
	case block.Terminating != nil:
		return catalog.TerminatingGateway
	}
	return catalog.MeshGateway
}

// consulGateways returns a proxy for each of the group's services that is one of Consul's gateways.
func (g *group) consulGateways(base launcher.NomadProxy) (proxies []launcher.NomadProxy, err error) {
	for _, service := range g.Services {
		kind := service.gatewayKind()
		if kind == "" {
			continue
		}
		if launcher.IsInterpolated(service.Name) {
			return nil, fmt.Errorf("service %q is a gateway, and needs a name that has no variable", service.Name)
		}
		proxy := base
		proxy.Identity, proxy.GatewayKind = catalog.ProxyIdentity{SidecarFor: service.Name}, kind
		proxy.ReplacesNomads = service.Connect.Gateway != nil
		if slices.ContainsFunc(g.Tasks, func(t taskSpec) bool { return !t.isInjected() && t.Kind != "" && t.Kind == proxy.TaskKind() }) {
			g.warnf("gateway %q is left as it is, since the job has Nomad's task for it: remove that task to have Muster's added", service.Name)
			continue
		}
		if service.Connect.SidecarTask != nil {
			g.warnf("the sidecar_task block of gateway %q does not apply to Muster's task: use the flags of inject", service.Name)
		}
		if proxy.HostNetwork && g.reservesPrivilegedPort() {
			proxy.User = cmp.Or(proxy.User, "0:0")
		}
		proxy.User = cmp.Or(proxy.User, launcher.ConsulGatewayUser)
		proxies = append(proxies, g.withConsulToken(proxy))
	}
	return proxies, nil
}

// withConsulToken replaces a proxy's workload identity, which is good only for the services of Nomad's own catalog, by a token
// from its job's variable.
func (g *group) withConsulToken(proxy launcher.NomadProxy) launcher.NomadProxy {
	if path := "nomad/jobs/" + cmp.Or(g.job.ID, g.job.Name); proxy.Audience != "" {
		proxy.Audience = ""
		if launcher.IsVariablePath(path) {
			proxy.TokenVariable = path
		}
	}
	return proxy
}
