package endtoend

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// servicesPerGroup is how many services share a node in Consul, and a job in Nomad.
const servicesPerGroup = 20

// catalog is a running Consul or Nomad that holds the standing services.
type catalog interface {
	name() string
	address() string
	process() *rig.Process
	// register adds a service or changes its port. The function that it returns waits for the scheduler.
	register(tb testing.TB, s service, port int) func() schedule
	// deregister returns once they are gone.
	deregister(tb testing.TB, added []service)
	musterFlag(address string) string
	traefikProvider(address string) (provider, endpoint string)
}

// schedule is when a scheduler had registered a service, and when it had also reported its task as
// running. With no scheduler, both are the time of the call.
type schedule struct{ registered, running time.Time }

type service int

func (s service) name() string { return fmt.Sprintf("svc-%d", int(s)) }
func (s service) host() string { return s.name() + ".test" }

func (s service) tags() []string {
	return []string{"traefik.enable=true", fmt.Sprintf("traefik.http.routers.%s.rule=Host(`%s`)", s.name(), s.host())}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
