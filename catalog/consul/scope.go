package consul

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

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

// foreignServices has the scope of each name that is registered outside the default one. Served as
// a service of the default namespace, it would be under the wrong intentions.
type foreignServices map[string]string

func (f foreignServices) replace(name string, entries []*wireEntry) {
	delete(f, name)
	for _, entry := range entries {
		if scope := entry.Service.foreign(); scope != "" {
			f[name] = scope
		}
	}
}

func (f foreignServices) problems() (problems []catalog.Problem) {
	byScope := map[string][]string{}
	for name, scope := range f {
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
