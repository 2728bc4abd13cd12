package endtoend

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// nomadCatalog has native services with no checks, on mock tasks. The standing ones share jobs, and
// each that is measured has its own.
type nomadCatalog struct {
	*rig.Nomad

	mu sync.Mutex
	// These are when the event stream first told of each.
	registered map[registration]time.Time
	running    map[string]time.Time
}

type registration struct {
	name string
	port int
}

func startNomad(tb testing.TB, port int) catalog {
	tb.Helper()
	n := &nomadCatalog{Nomad: rig.StartNomad(tb, rig.NomadOptions{}), registered: map[registration]time.Time{}, running: map[string]time.Time{}}
	var group []service
	for number := range *services {
		if group = append(group, service(number)); len(group) == servicesPerGroup || number == *services-1 {
			n.submit(tb, port, group...)
			group = nil
		}
	}
	for number := 0; number < *services; number += servicesPerGroup {
		n.AwaitAllocation(tb, service(number).name(), rig.Running)
	}
	topics := map[api.Topic][]string{api.TopicService: {"*"}, api.TopicAllocation: {"*"}}
	frames, err := n.API.EventStream().Stream(tb.Context(), topics, 0, nil)
	rig.Check(tb, err)
	go func() {
		for frame := range frames {
			n.note(frame.Events)
		}
	}()
	return n
}

func (n *nomadCatalog) note(events []api.Event) {
	now := time.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, event := range events {
		if s, _ := event.Service(); s != nil && event.Type == "ServiceRegistration" {
			if key := (registration{s.ServiceName, s.Port}); n.registered[key].IsZero() {
				n.registered[key] = now
			}
		}
		if a, _ := event.Allocation(); a != nil && a.ClientStatus == api.AllocClientStatusRunning && n.running[a.JobID].IsZero() {
			n.running[a.JobID] = now
		}
	}
}

// submit names the job after its first service. A new port is an update in place.
func (n *nomadCatalog) submit(tb testing.TB, port int, group ...service) {
	tb.Helper()
	task := api.NewTask("app", "mock_driver").SetConfig("run_for", "1h").SetConfig("driver_ip", "127.0.0.1").Require(&api.Resources{CPU: new(10), MemoryMB: new(10)})
	// Nomad waits four seconds for a mock task's logs to end.
	task.LogConfig = &api.LogConfig{Disabled: new(true)}
	for _, s := range group {
		task.Services = append(task.Services, &api.Service{Name: s.name(), Provider: "nomad", AddressMode: "driver", PortLabel: fmt.Sprint(port), Tags: s.tags()})
	}
	name := group[0].name()
	job := api.NewServiceJob(name, name, "global", api.JobDefaultPriority).AddTaskGroup(api.NewTaskGroup("g", 1).AddTask(task))
	// A deployment would write again ten seconds later, during another sample.
	job.Update = &api.UpdateStrategy{MaxParallel: new(0)}
	_, _, err := n.API.Jobs().Register(job, nil)
	rig.Check(tb, err)
}

func (n *nomadCatalog) name() string          { return "Nomad" }
func (n *nomadCatalog) address() string       { return n.Addr }
func (n *nomadCatalog) process() *rig.Process { return n.Process }

func (n *nomadCatalog) register(tb testing.TB, s service, port int) func() schedule {
	tb.Helper()
	key := registration{s.name(), port}
	n.mu.Lock()
	delete(n.registered, key)
	n.mu.Unlock()
	n.submit(tb, port, s)
	return func() (times schedule) {
		rig.Await(tb, "the events of "+s.name(), func() error {
			n.mu.Lock()
			defer n.mu.Unlock()
			if times = (schedule{n.registered[key], n.running[s.name()]}); times.registered.IsZero() || times.running.IsZero() {
				return fmt.Errorf("they are %+v", times)
			}
			return nil
		})
		times.running = later(times.running, times.registered)
		return times
	}
}

func (n *nomadCatalog) deregister(tb testing.TB, added []service) {
	tb.Helper()
	for _, s := range added {
		_, _, err := n.API.Jobs().Deregister(s.name(), false, nil)
		rig.Check(tb, err)
	}
	for _, s := range added {
		n.AwaitAllocation(tb, s.name(), func(a *api.AllocationListStub) bool { return a.ClientStatus == api.AllocClientStatusComplete })
	}
}

func (n *nomadCatalog) musterFlag(address string) string { return "--nomad=" + address }

func (n *nomadCatalog) traefikProvider(address string) (provider, endpoint string) {
	return "nomad", "http://" + address
}
