package consul

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster/muster/catalog"
)

// The ports that an agent gives to exposed checks, unless it is told otherwise.
const (
	firstExposedPort = 21500
	lastExposedPort  = 21755
)

// mapExposed maps the paths and checks that the proxy exposes outside the mesh.
func (m *proxyMapping) mapExposed() {
	paths := m.wire.Expose.Paths
	for _, defaults := range []*wireConfigEntry{m.own, m.global} {
		if len(paths) == 0 {
			paths = defaults.Expose.Paths
		}
	}
	for _, exposed := range paths {
		// Under Consul, an extension's rule applies to these listeners too.
		if m.result.InboundRefusal != "" && !exposed.ParsedFromCheck {
			continue
		}
		m.result.ExposedPaths = append(m.result.ExposedPaths, catalog.ExposedPath{
			Path:         exposed.Path,
			ListenerPort: m.registration.port(exposed.ListenerPort),
			AppPort:      m.registration.port(exposed.LocalPathPort),
			Protocol:     m.config("exposed path "+exposed.Path, foldProxyKey).protocol(exposed.Protocol),
			ForCheck:     exposed.ParsedFromCheck,
		})
	}
	if m.wire.Expose.Checks || m.own.Expose.Checks || m.global.Expose.Checks {
		checks := slices.SortedFunc(slices.Values(m.instance().Checks), func(a, b wireCheck) int { return cmp.Compare(a.CheckID, b.CheckID) })
		for _, check := range checks {
			m.exposeCheck(check)
		}
	}
}

// exposeCheck opens the port to which the agent has turned an HTTP or gRPC check. Only that agent
// has the check's definition, so the path is taken from its output.
func (m *proxyMapping) exposeCheck(check wireCheck) {
	if check.ServiceID == "" || check.Type != "http" && check.Type != "grpc" {
		return
	}
	port, path := check.ExposedPort, catalog.ExposedPath{AppPort: m.result.App.Port, Protocol: catalog.HTTP, ForCheck: true}
	if check.Type == "grpc" {
		path.Path, path.Protocol = "/grpc.health.v1.Health/Check", catalog.HTTP2
	} else if target, err := url.Parse(string(check.Output)); err == nil && check.Output != "" {
		path.Path = cmp.Or(target.EscapedPath(), "/")
		// An output from before the check was turned has a port of the application's.
		if said, _ := strconv.Atoi(target.Port()); port == 0 && said >= firstExposedPort && said <= lastExposedPort {
			port = said
		}
	}
	name := cmp.Or(check.Name, check.CheckID)
	if port == 0 {
		m.problem(fmt.Sprintf("expose.checks: the catalog does not say to which port the agent sends check %q", name),
			"wait for its agent's check_update_interval, or list its path under expose.paths instead; until then the check fails")
		return
	}
	m.warning(fmt.Sprintf("expose.checks: check %q is passed to local_service_port, since the catalog does not say which port it was written for", name),
		"if it is for another port, list its path under expose.paths instead")
	path.ListenerPort = m.registration.port(port)
	m.result.ExposedPaths = append(m.result.ExposedPaths, path)
}
