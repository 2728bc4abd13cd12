package inspect

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds"
)

// sidecarKey finds a registration by its node, or else by its allocation: Nomad and Consul may have
// different names for one node.
type sidecarKey struct{ service, proxyID, node, allocation string }

func (in *Inspector) registrations() map[sidecarKey]*merged.Sidecar {
	all := map[sidecarKey]*merged.Sidecar{}
	for sidecar := range in.sidecars() {
		name := sidecar.Service.String()
		all[sidecarKey{name, sidecar.ProxyID, sidecar.Node, ""}] = sidecar
		if sidecar.Allocation != "" {
			all[sidecarKey{name, sidecar.ProxyID, "", sidecar.Allocation}] = sidecar
		}
	}
	return all
}

// registrationOf returns the registration that a connected proxy is served from, or nil.
func registrationOf(status xds.ProxyStatus, registrations map[sidecarKey]*merged.Sidecar) *merged.Sidecar {
	return cmp.Or(
		registrations[sidecarKey{status.Service, status.Sidecar, status.Node, ""}],
		registrations[sidecarKey{status.Service, status.Sidecar, "", status.Allocation}],
	)
}

// proxies describes the connected proxies, and compares how each was started with what the catalog says now.
func (in *Inspector) proxies() (proxies []admin.Proxy, problems []catalog.Problem) {
	nodes, registrations := in.Nodes(), in.registrations()
	proxies = []admin.Proxy{}
	for _, status := range in.xds.Proxies() {
		proxy := admin.Proxy{ProxyStatus: status}
		// A proxy that another tool started has no record, and nothing can be said of it.
		if record, err := bootstrap.ReadRecord(status.LaunchRecord); err == nil {
			now := bootstrap.Catalog{Nodes: nodes.Meta(status.Node)}
			if found := registrationOf(status, registrations); found != nil {
				now.Keys = cmp.Or(found.BootstrapKeys, &catalog.BootstrapKeys{})
				if keys := record.Unapplied(*now.Keys); len(keys) > 0 {
					problems = append(problems, unappliedKeys(found, keys))
				}
			}
			if changes := record.Changes(now); len(changes) > 0 {
				proxy.NeedsRestart, proxy.Restart = true, &admin.Restart{Changes: changes, How: howToRestart(status, record)}
			}
		}
		proxies = append(proxies, proxy)
	}
	return proxies, problems
}

func unappliedKeys(sidecar *merged.Sidecar, keys []string) catalog.Problem {
	return problem.Warning(sidecarSubject(sidecar), sidecar.Source,
		"the proxy was started without reading its registration, so these keys are not applied: "+strings.Join(keys, ", "),
		"give muster run or muster bootstrap the source, as in --consul ADDR, and start the proxy again")
}

// nomadName matches the names that are safe in a command which someone will paste. A client may claim any.
var nomadName = regexp.MustCompile(`^\w[\w./-]{0,127}$`)

func howToRestart(status xds.ProxyStatus, record bootstrap.Record) string {
	namespace := cmp.Or(record.NomadNamespace, catalog.ParseServiceName(status.Service, "").Namespace)
	if !nomadName.MatchString(status.Allocation) || !nomadName.MatchString(namespace) {
		return "restart muster run, or repeat muster bootstrap and start Envoy from its output"
	}
	// A task that restarts in place keeps the values that Nomad filled in.
	stop := "nomad alloc stop -namespace " + namespace + " " + status.Allocation
	// Nomad 1.11 replaces a system job's stopped allocation only at the job's next evaluation, and a
	// task is not told its job's type.
	if job := record.NomadJob; nomadName.MatchString(job) {
		return "start a new allocation: " + stop + " && nomad job eval -namespace " + namespace + " " + job
	}
	return "start a new allocation (a system job then needs nomad job eval): " + stop
}
