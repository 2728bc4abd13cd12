package nomad

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/preview"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/text/suggest"
)

// placeholder fills a variable that is not known yet. It can be a number, a host's label or a path's segment.
const placeholder = "1"

func init() {
	preview.Nomad, preview.NomadJSON, preview.NomadSidecars = previewJob, jobAsJSON, sidecarsOf
}

// previewJob maps a job that has not been submitted, as if one allocation of each group, and of each canary, were healthy.
// It contacts Nomad only if live is this package's source.
func previewJob(ctx context.Context, live catalog.Source, text, variables string) (preview.Job, error) {
	var c *client
	if s, ok := live.(source); ok {
		c = s.client
		defer c.servers.CloseIdleConnections()
	}
	job, err := readJob(ctx, c, text, variables)
	if err != nil {
		return preview.Job{}, err
	}
	r := &jobPreview{job: job, nodes: map[string]*wireNode{}}
	if c != nil {
		if err := r.readPresent(ctx, c); err != nil {
			return preview.Job{}, fmt.Errorf("reading the job's allocations: %w", err)
		}
	}
	for _, g := range job.TaskGroups {
		g = r.withInjectedPorts(g)
		r.place(g, false)
		if canaries := cmp.Or(g.Update.Canary, job.Update.Canary); canaries != nil && *canaries > 0 {
			r.place(g, true)
		}
	}
	if c != nil && !c.wants(job.Namespace) && len(r.Native.Services) > 0 {
		r.Native.Services = nil
		problem.AddOnce(&r.Native.Problems, problem.Error(catalog.Subject{Kind: "job", Name: job.ID}, "",
			"it is in namespace "+job.Namespace+", which is not read", "add it to --nomad-namespace; until then its services are not seen"))
	}
	r.Native.Withdraw = preview.Withdrawing(func(_ catalog.ServiceName, live catalog.Instance) bool { return r.Allocations[live.Allocation] })
	return r.Job, nil
}

// jobPreview is the preview of one job while it is made.
type jobPreview struct {
	preview.Job
	job *jobSpec
	// nodes has one on which each group runs now, to take its variables from.
	nodes map[string]*wireNode
}

// readPresent reads the job's present allocations, and a node on which each group runs.
func (r *jobPreview) readPresent(ctx context.Context, c *client) error {
	all := request{path: "/v1/job/" + url.PathEscape(r.job.ID) + "/allocations?all=true", namespace: r.job.Namespace}
	present, _, err := get[[]wireAllocation](ctx, c, all)
	r.Allocations = map[string]bool{}
	for _, a := range present {
		r.Allocations[a.ID] = true
		if err == nil && a.onClient() && r.nodes[a.TaskGroup] == nil {
			r.nodes[a.TaskGroup], err = find[wireNode](ctx, c, nodeRef(a.NodeID).request(0))
		}
	}
	return err
}

// place registers the services of one allocation.
func (r *jobPreview) place(g groupSpec, canary bool) {
	a, node := r.allocate(g, canary)
	m := newStore(false, nil)
	m.allocations[a.ID], m.nodes[a.NodeID] = a, node
	var specs []serviceSpec
	declare := func(services []serviceSpec, task taskSpec) {
		for _, spec := range services {
			if !canary {
				r.reportUnmapped(spec, g, task)
			}
			if !canary || len(spec.CanaryTags) > 0 {
				spec.scope = cmp.Or(task.Consul, g.Consul)
				specs, a.group.services = append(specs, spec), append(a.group.services, r.declare(spec, g, task))
			}
		}
	}
	declare(g.Services, taskSpec{})
	for _, task := range g.Tasks {
		declare(task.Services, task)
	}
	for i, spec := range specs {
		origin := originOf(a.JobID, a.TaskGroup)
		if canary {
			origin += ", canary"
		}
		registration := r.register(interpolator{a, &a.group.services[i], node}, origin)
		if spec.Provider != "nomad" {
			r.Consul = append(r.Consul, inConsul(spec, registration, origin))
			continue
		}
		instance, _ := m.mapRegistration(registration)
		instance.Node, instance.Origin, instance.Conditions = catalog.Node{Name: preview.Node, Address: preview.HostIP}, origin, nil
		r.Native.Services = append(r.Native.Services, catalog.Service{Name: registration.name(), Instances: []catalog.Instance{instance}})
	}
}

// allocate makes up an allocation of a group, with its ports, and returns it with its node.
func (r *jobPreview) allocate(g groupSpec, canary bool) (*allocation, *wireNode) {
	node := cmp.Or(r.nodes[g.Name], &wireNode{})
	if datacenters := r.job.Datacenters; node.Datacenter == "" && len(datacenters) == 1 && !strings.Contains(datacenters[0], "*") {
		node.Datacenter = datacenters[0]
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t", r.job.Namespace, r.job.ID, g.Name, canary))
	wire := wireAllocation{
		ID: fmt.Sprintf("%x-0000-0000-0000-000000000000", sum[:4]), Name: r.job.ID + "." + g.Name + "[0]", Namespace: r.job.Namespace,
		JobID: r.job.ID, TaskGroup: g.Name, NodeID: node.ID, NodeName: node.Name,
		Job: &wireJob{Name: r.job.Name, Region: r.job.Region, TaskGroups: []wireGroup{{Name: g.Name}}},
	}
	wire.DeploymentStatus.Canary, wire.NetworkStatus.Address, wire.NetworkStatus.AddressIPv6 = canary, preview.DriverIP, preview.DriverIP
	networks, shared := slices.Clone(g.Networks), &wire.AllocatedResources.Shared
	for _, task := range g.Tasks {
		networks = append(networks, task.Resources.Networks...)
	}
	shared.Networks = g.Networks
	for _, network := range networks {
		for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
			port.HostIP, port.Value = preview.HostIP, cmp.Or(port.Value, preview.FirstPort+len(shared.Ports))
			shared.Ports = append(shared.Ports, port)
		}
	}
	return newAllocation(wire, groupOf(&wire)), node
}

// declare fills in what the server does at submission.
func (r *jobPreview) declare(spec serviceSpec, g groupSpec, task taskSpec) declaredService {
	base := strings.TrimSuffix(r.job.Name+"-"+g.Name+"-"+task.Name, "-")
	names := strings.NewReplacer("${JOB}", r.job.Name, "${TASKGROUP}", g.Name, "${TASK}", task.Name, "${BASE}", base)
	spec.Name = names.Replace(cmp.Or(spec.Name, base))
	variables := usedMeta(spec.wireService, r.job.Meta, g.Meta, task.Meta)
	maps.Copy(variables, task.Env)
	return declaredService{spec.wireService, task.Name, variables}
}

// register returns the registration that a service block would make, with placeholders for what is not known yet.
func (r *jobPreview) register(s interpolator, origin string) wireRegistration {
	registration, _ := s.predict()
	subject := catalog.Subject{Kind: catalog.SubjectService, Name: s.service.Name, Origin: origin}
	guess := func(text, value string) string {
		// What a task's env contains may have variables of its own.
		text, _ = s.fill(text)
		return variable.ReplaceAllStringFunc(text, func(reference string) string {
			cause := fmt.Sprintf("%s is not known before the job runs, and %s stands for it here", reference, value)
			problem.AddOnce(&r.Native.Warnings, problem.Warning(subject, "", cause, "check its spelling, and what depends on its value"))
			return value
		})
	}
	registration.ServiceName, registration.Address = guess(registration.ServiceName, placeholder), guess(registration.Address, preview.HostIP)
	for i, tag := range registration.Tags {
		registration.Tags[i] = guess(tag, placeholder)
	}
	label, known := s.fill(s.service.PortLabel)
	registration.ID = s.idPrefix() + registration.ServiceName + "-" + label
	port, labelled := s.allocation.port(label)
	if s.service.AddressMode == "driver" {
		registration.Address, registration.Port = preview.DriverIP, int(cmp.Or(port.DriverPort, port.Host.Port))
	}
	if _, err := strconv.Atoi(label); err != nil && label != "" && !labelled {
		registration.Port = preview.FirstPort
		// A driver may know labels of its own, as in Docker's port_map.
		if known && s.service.AddressMode != "driver" {
			fix := suggest.Fix(label, slices.Sorted(maps.Keys(s.allocation.ports)), "declare it in the group's network block")
			problem.AddOnce(&r.Native.Problems, problem.Error(subject, "", fmt.Sprintf("its port %q is not declared", label), fix))
		}
	}
	return registration
}

// inConsul returns what Nomad would register in Consul for a service block.
func inConsul(spec serviceSpec, r wireRegistration, origin string) preview.Registration {
	registration := preview.Registration{
		ID: r.ID, Name: r.ServiceName, Address: r.Address, Port: r.Port, Tags: r.Tags, Meta: spec.Meta, Weights: spec.Weights, Origin: origin,
		Namespace: spec.scope.Namespace, Partition: spec.scope.Partition,
	}
	registration.Kind, registration.Connect.Native = spec.Kind, spec.Connect.Native
	if gateway := spec.Connect.Gateway; gateway != nil {
		// Nomad gives a terminating gateway a port if it names none.
		registration.Kind, registration.Port = gateway.kind(), cmp.Or(registration.Port, preview.FirstPort)
	}
	if sidecar := spec.Connect.SidecarService; sidecar != nil {
		if sidecar.Proxy.TransparentProxy != nil {
			sidecar.Proxy.Mode = "transparent"
		}
		proxy, _ := json.Marshal(sidecar.Proxy.proxySpec) // It was decoded from JSON.
		registration.Connect.SidecarService = &preview.Registration{Tags: sidecar.Tags, Proxy: proxy}
	}
	return registration
}

// reportUnmapped reports the parts of a service block that would not take effect as written, and
// notes those that a preview cannot check.
func (r *jobPreview) reportUnmapped(spec serviceSpec, g groupSpec, task taskSpec) {
	subject := catalog.Subject{Kind: catalog.SubjectService, Name: r.declare(spec, g, task).Name, Origin: originOf(r.job.ID, g.Name)}
	problems, _ := spec.unmapped()
	problems = append(problems, r.sidecarProblems(spec, g)...)
	for _, p := range problems {
		problem.AddOnce(&r.Native.Problems, problem.With(subject, p))
	}
	if sidecar := spec.Connect.SidecarService; sidecar != nil && cmp.Or(sidecar.Proxy.Expose, sidecar.Proxy.ExposeConfig) != nil {
		problem.AddOnce(&r.Native.Warnings,
			problem.Warning(subject, "", "its expose block is not checked", "run muster check again once the job runs"))
	}
}
