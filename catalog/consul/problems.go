package consul

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
)

// reporter collects the problems of one registration, entry or chain, each of them once.
type reporter struct {
	subject  catalog.Subject
	problems *[]catalog.Problem
}

func (r reporter) add(p catalog.Problem) { problem.AddOnce(r.problems, problem.With(r.subject, p)) }

func (r reporter) problem(cause, fix string) { r.add(catalog.Problem{Cause: cause, Fix: fix}) }

func (r reporter) warning(cause, fix string) {
	r.add(catalog.Problem{Cause: cause, Fix: fix, Severity: catalog.SeverityWarning})
}

// ignored warns of a setting without which traffic is still served.
func (r reporter) ignored(present bool, field string) {
	if present {
		r.warning(field+" is not supported", "remove it; it is ignored")
	}
}

// unsupported reports a setting without which traffic fails.
func (r reporter) unsupported(present bool, field, fix string) {
	if present {
		r.problem(field+" is not supported", fix)
	}
}

// unapplied returns a problem for each thing that the entries ask for and Muster does not do, their chains aside. Each proxy
// that an entry applies to also reports what that means for it.
func (e entries) unapplied() (problems []catalog.Problem) {
	const leave = "leave the sidecars concerned with Consul"
	for key, entry := range e {
		f := reporter{entry.subject(), &problems}
		switch key.kind {
		case api.TerminatingGateway:
			f.reportLinks(entry)
			continue
		case api.APIGateway, api.HTTPRoute, api.TCPRoute:
			// Their gateway reports on them.
			continue
		case api.ExportedServices:
			const fix = leave + "; under Muster, callers from peers and other partitions are refused"
			f.unsupported(entry.hidden, "exporting services, by an entry that takes mesh:read to see,", fix)
			for _, exported := range entry.Services {
				f.unsupported(true, "exporting service "+exported.Name, fix)
			}
			continue
		case api.SamenessGroup:
			// Whatever names the group is reported itself.
			f.ignored(entry.DefaultForFailover, "DefaultForFailover")
			continue
		}
		for _, field := range entry.unknown {
			f.unsupported(true, "the field "+field, "remove it, or "+leave)
		}
		for _, extension := range entry.EnvoyExtensions {
			name, needed := "Envoy extension "+extension.Name, extension.Name == api.BuiltinAWSLambdaExtension || !extension.isHarmless()
			f.unsupported(needed, name, "remove it, or "+leave)
			f.ignored(!needed, name)
		}
		f.unsupported(isSet(entry.RateLimits), "RateLimits", "remove it, or "+leave+"; under Muster every call to them is denied")
		f.unsupported(entry.ExternalSNI != "", "ExternalSNI", "keep its callers on Consul's own xDS")
		f.ignored(cmp.Or(entry.PrioritizeByLocality.Mode, "none") != "none", "PrioritizeByLocality")
	}
	return problems
}

// unserved returns the problems of the registrations that are left out. A proxy of an unknown kind would stop working if it were
// pointed at Muster with the others. A service of another scope would be under the wrong intentions in the default one.
func (s *store) unserved() (problems []catalog.Problem) {
	for _, name := range slices.Sorted(maps.Keys(s.unknownKinds)) {
		problems = append(problems, problem.Error(problem.Service(catalog.ServiceName{Name: name}), "",
			fmt.Sprintf("it is registered as kind %s, and Muster serves no such proxy", s.unknownKinds[name]),
			"leave its proxies with Consul"))
	}
	byScope := map[string][]string{}
	for name, scope := range s.foreign {
		byScope[scope] = append(byScope[scope], name)
	}
	for _, scope := range slices.Sorted(maps.Keys(byScope)) {
		problems = append(problems, catalog.Problem{
			Subject: scope,
			Cause: "only Consul's default namespace and partition are supported, so these services are left out: " +
				listSome(slices.Values(byScope[scope])),
			Fix: "give Muster a token of the default namespace and an agent of the default partition, and leave the others' proxies with Consul",
		})
	}
	return problems
}

// listSome lists the first names in order, and counts the rest.
func listSome(all iter.Seq[string]) string {
	const shown = 16
	names := slices.Sorted(all)
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// isDefaultScope reports whether a namespace or a partition is the default one, the only one whose intentions are read.
func isDefaultScope(name string) bool { return name == "" || name == "default" }

// wireScope is where Consul Enterprise keeps a registration or a token. Other editions leave it empty.
type wireScope struct{ Namespace, Partition string }

// foreign names the scope, unless it is the default one.
func (s wireScope) foreign() string {
	var parts []string
	if !isDefaultScope(s.Namespace) {
		parts = append(parts, "namespace "+s.Namespace)
	}
	if !isDefaultScope(s.Partition) {
		parts = append(parts, "partition "+s.Partition)
	}
	return strings.Join(parts, " of ")
}

// requireDefaultScope refuses the variables that would have the client read another scope's services.
func (c *client) requireDefaultScope() error {
	for _, variable := range [][2]string{{api.HTTPNamespaceEnvName, c.config.Namespace}, {api.HTTPPartitionEnvName, c.config.Partition}} {
		if name, value := variable[0], variable[1]; !isDefaultScope(value) {
			return fmt.Errorf("%s is %q, but only the default namespace and partition are supported", name, value)
		}
	}
	return nil
}
