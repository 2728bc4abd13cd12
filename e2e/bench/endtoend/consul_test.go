package endtoend

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// consulCatalog has one instance of each service, with a check, on nodes that have no agent.
type consulCatalog struct {
	*rig.Consul
	nodes int
}

func startConsul(tb testing.TB, port int) catalog {
	tb.Helper()
	c := consulCatalog{rig.StartConsul(tb, rig.ConsulOptions{}), max(1, *services/servicesPerGroup)}
	for number := range *services {
		c.register(tb, service(number), port)
	}
	return c
}

func (c consulCatalog) name() string          { return "Consul" }
func (c consulCatalog) address() string       { return c.Addr }
func (c consulCatalog) process() *rig.Process { return c.Process }

// node strides through the nodes, so that a few services in a row lie all over a sweep.
func (c consulCatalog) node(s service) string { return fmt.Sprintf("host-%03d", int(s)*37%c.nodes) }

// register makes the call by which an agent puts a service in the catalog. The check's output names
// the port, as that of Consul's own TCP check does: Traefik's watch would not see a new port otherwise.
func (c consulCatalog) register(tb testing.TB, s service, port int) func() schedule {
	tb.Helper()
	// The client's own type has fields that Consul 1.7 refuses.
	type check struct{ CheckID, Name, Status, ServiceID, Output string }
	registration := struct {
		Node, Address string
		Service       api.AgentService
		Check         check
	}{
		c.node(s), "127.0.0.1",
		api.AgentService{ID: s.name(), Service: s.name(), Port: port, Tags: s.tags()},
		check{"service:" + s.name(), "alive", api.HealthPassing, s.name(), "TCP connect " + rig.Local(port) + ": Success"},
	}
	called := time.Now()
	_, err := c.API.Raw().Write("/v1/catalog/register", registration, nil, nil)
	rig.Check(tb, err)
	return func() schedule { return schedule{called, called} }
}

func (c consulCatalog) deregister(tb testing.TB, added []service) {
	tb.Helper()
	for _, s := range added {
		_, err := c.API.Catalog().Deregister(&api.CatalogDeregistration{Node: c.node(s), ServiceID: s.name()}, nil)
		rig.Check(tb, err)
	}
}

func (c consulCatalog) musterFlag(address string) string { return "--consul=" + address }

func (c consulCatalog) traefikProvider(address string) (provider, endpoint string) {
	return "consulcatalog", address
}
