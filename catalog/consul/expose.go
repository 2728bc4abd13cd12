package consul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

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
	} else if target, err := url.Parse(check.Output.url); err == nil && check.Output.url != "" {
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

// agentChecksInterval is the pause between two reads of the agent's checks, which cannot be watched.
const agentChecksInterval = 2 * time.Second

// agentChecks follows where Muster's own agent sends its exposed checks. An agent tells the catalog
// only with a check's next change of status, or after some minutes, and the status of a check that
// starts as critical cannot change until its listener is there.
type agentChecks struct {
	// exposing are the services that have a proxy with expose.checks. With none, the agent is not asked.
	exposing nameSet
	// targets has the port and the output of each check, by node and ID.
	targets map[[2]string]wireCheck
	readAt  time.Time
}

// untilRead returns the time until the next read, and whether one is needed at all.
func (a *agentChecks) untilRead() (pause time.Duration, wanted bool) {
	return time.Until(a.readAt.Add(agentChecksInterval)), len(a.exposing) > 0
}

// refresh reads the checks if that is due, and returns the services to map again. A failure changes
// nothing: the catalog's own reads report it.
func (a *agentChecks) refresh(ctx context.Context, c *client) (changed nameSet) {
	if pause, wanted := a.untilRead(); !wanted || pause > 0 {
		return nil
	}
	checks, _, err := get[map[string]wireCheck](ctx, c, "agent/checks", 0)
	a.readAt = time.Now()
	if err != nil {
		return nil
	}
	targets := map[[2]string]wireCheck{}
	for _, check := range checks {
		if a.exposing[check.ServiceName] {
			targets[[2]string{check.Node, check.CheckID}] = wireCheck{ExposedPort: check.ExposedPort, Output: checkOutput{url: check.Output.url}}
		}
	}
	if maps.Equal(targets, a.targets) {
		return nil
	}
	a.targets = targets
	return a.exposing
}

// overlay notes whether a service exposes checks. If so, it replaces the entries with copies that
// have what the agent says.
func (a *agentChecks) overlay(service string, entries []*wireEntry) {
	if !slices.ContainsFunc(entries, func(entry *wireEntry) bool { return entry.Service.Proxy != nil && entry.Service.Proxy.Expose.Checks }) {
		delete(a.exposing, service)
		return
	}
	a.exposing[service] = true
	for i, entry := range entries {
		copied := *entry
		copied.Checks, entries[i] = slices.Clone(entry.Checks), &copied
		for j := range copied.Checks {
			check := &copied.Checks[j]
			target := a.targets[[2]string{entry.Node.Node, check.CheckID}]
			check.ExposedPort, check.Output.url = cmp.Or(target.ExposedPort, check.ExposedPort), cmp.Or(target.Output.url, check.Output.url)
		}
	}
}
