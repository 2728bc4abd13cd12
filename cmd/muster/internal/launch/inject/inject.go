// Package inject adds the tasks of proxies to a Nomad job, in the JSON of Nomad's API.
package inject

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	_ "github.com/muster/muster/catalog/nomad" // It sets preview.NomadSidecars.
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/model/preview"
)

// Result is a job with its proxies.
type Result struct {
	// JSON is for nomad job run -json.
	JSON []byte
	// Warnings are sentences on what will not work as the job's author may expect.
	Warnings []string
}

// jobSpec is what decides which tasks a job gets.
type jobSpec struct {
	ID, Name, Type string
	Meta           map[string]string
	TaskGroups     []groupSpec
}

// Job gives each group of a job the proxies that it asks for, in place of those from an earlier run. They are like base, whose
// driver and user may be empty, to be chosen for each group.
func Job(text []byte, base launcher.NomadProxy) (result Result, err error) {
	sidecars, err := preview.NomadSidecars(text)
	if err != nil {
		return result, err
	}
	isChosen := func(s preview.Sidecar) bool { return s.Service == base.Identity.SidecarFor }
	if base.Identity.SidecarFor != "" && !slices.ContainsFunc(sidecars, isChosen) {
		return result, fmt.Errorf("--sidecar-for: no service %q asks for a sidecar", base.Identity.SidecarFor)
	}
	var wrapper object
	if err := json.Unmarshal(text, &wrapper); err != nil {
		return result, err
	}
	if get[object](wrapper, "Job") == nil {
		wrapper = object{"Job": text}
	}
	var spec jobSpec
	if err := json.Unmarshal(wrapper[wrapper.key("Job")], &spec); err != nil {
		return result, err
	}
	job := get[object](wrapper, "Job")
	groups, proxies := get[[]object](job, "TaskGroups"), 0
	for i := range groups {
		g := &group{groupSpec: spec.TaskGroups[i], job: &spec, fields: groups[i]}
		g.sidecars = slices.DeleteFunc(slices.Clone(sidecars), func(s preview.Sidecar) bool { return s.Group != i })
		added, err := g.inject(base)
		if err != nil {
			return result, fmt.Errorf("group %q: %w", g.Name, err)
		}
		proxies += added
		for _, warning := range g.warnings {
			result.Warnings = append(result.Warnings, fmt.Sprintf("group %q: %s", g.Name, warning))
		}
	}
	if proxies == 0 && len(result.Warnings) == 0 {
		result.Warnings = []string{"nothing was added: no service has a tag muster.sidecar.port or muster.upstream.NAME, " +
			"none is one of Consul's gateways, and no group has the meta " + gatewayKey}
	}
	job.set("TaskGroups", groups)
	wrapper.set("Job", job)
	result.JSON, err = encode(wrapper, "  ")
	return result, err
}

// gatewayKey is the key of a group's or a job's meta whose value names a fleet.
const gatewayKey = "muster_gateway"

// proxies returns those that the group asks for.
func (g *group) proxies(base launcher.NomadProxy) (proxies []launcher.NomadProxy, err error) {
	base.Driver, base.HostNetwork = cmp.Or(base.Driver, g.driver()), !g.hasOwnNetwork()
	base.User = cmp.Or(base.User, g.sparedUser())
	base.RetryInPlace = g.job.Type == "system" || g.job.Type == "sysbatch"
	fleet := cmp.Or(g.Meta[gatewayKey], g.job.Meta[gatewayKey])
	if proxies, err = g.consulGateways(base); err != nil {
		return nil, err
	}
	if len(g.sidecars)+len(proxies) == 0 {
		fleet = cmp.Or(base.Identity.Gateway, fleet)
	}
	if fleet != "" {
		proxies = append(proxies, g.gateway(base, fleet))
	}
	only := base.Identity.SidecarFor
	for _, asked := range g.sidecars {
		if only != "" && asked.Service != only {
			continue
		}
		proxy := g.sidecar(base, asked)
		if !proxy.Sole && proxy.Identity.SidecarFor == "" {
			return nil, fmt.Errorf("it has several sidecars, so service %q needs a name that has no variable, and that no other of its "+
				"services has", asked.Service)
		}
		proxies = append(proxies, proxy)
	}
	for i := 1; i < len(proxies) && base.MetricsPort != ""; i++ {
		proxies[i].MetricsPort += "_" + strconv.Itoa(i+1)
	}
	if len(proxies) > 1 && (base.AdminAddress+base.MetricsAddress+base.ReadyPort != "" || base.ReadyAddress.IsValid()) {
		return nil, fmt.Errorf("its %d proxies cannot share one address for admin, metrics or readiness", len(proxies))
	}
	return proxies, nil
}

func (g *group) gateway(proxy launcher.NomadProxy, fleet string) launcher.NomadProxy {
	proxy.Identity = catalog.ProxyIdentity{Gateway: fleet}
	// A container's user cannot be given the right to bind such a port of the host.
	if proxy.HostNetwork && g.reservesPrivilegedPort() {
		proxy.User = cmp.Or(proxy.User, "0:0")
	}
	proxy.User = cmp.Or(proxy.User, launcher.EnvoyUser)
	return proxy
}

func (g *group) sidecar(proxy launcher.NomadProxy, asked preview.Sidecar) launcher.NomadProxy {
	proxy.Identity, proxy.User = catalog.ProxyIdentity{}, cmp.Or(proxy.User, launcher.EnvoyUser)
	proxy.Sole = len(g.sidecars) == 1
	// With no name, a sidecar could be served as that of another of the group's services, until its own is registered.
	if asked.Nameable {
		proxy.Identity.SidecarFor = asked.Service
	}
	if asked.InConsul {
		proxy = g.withConsulToken(proxy)
	}
	if asked.Late != "" && proxy.StartTimeout > 0 {
		proxy.StartTimeout = 0
		g.warnf("the application cannot wait for the sidecar of service %q, since %s: move the service block into the group",
			asked.Service, asked.Late)
	}
	for _, problem := range asked.Problems {
		g.warnf("service %q: %s: %s", asked.Service, problem.Cause, problem.Fix)
	}
	if apart := g.tasksOnOtherNetworks(); asked.Upstreams && len(apart) > 0 {
		g.warnf("the upstreams of service %q are on 127.0.0.1, out of reach of task %s: "+
			`give the group's network mode = "bridge", and the task no network_mode`, asked.Service, strings.Join(apart, " and "))
	}
	return proxy
}
