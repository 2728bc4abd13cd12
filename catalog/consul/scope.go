package consul

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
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
