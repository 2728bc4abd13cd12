package endtoend

import (
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	churnInterval = 250 * time.Millisecond
	// pollingSamples are few, since each waits for a poll.
	pollingSamples = 5
)

// stage is what the contenders share. A service starts on the first backend, and moves to the second.
type stage struct {
	catalog
	first, second *rig.Backend
	next          service
	added         []service
}

// run leaves the catalog with only its standing services again.
func (s *stage) run(b *testing.B, name string, body func(*testing.B)) {
	b.Run(name, body)
	s.deregister(b, s.added)
	s.added = nil
}

func (s *stage) newService() service {
	s.added = append(s.added, s.next)
	s.next++
	return s.next - 1
}

type kind string

const (
	newService  kind = "New service"
	changedPort kind = "Changed port"
)

var kinds = []kind{newService, changedPort}

func (s *stage) backendAfter(k kind) *rig.Backend {
	if k == newService {
		return s.first
	}
	return s.second
}

// change is one sample.
type change struct {
	kind    kind
	service service
	schedule
	called, served time.Time
	cpu            cpuTimes
	parts          breakdown
}

// trial is one contender at work.
type trial struct {
	*stage
	prober
	// programs begin with the catalog's server.
	programs programs
	taps     *taps
}

func (s *stage) start(tb testing.TB, c contender, t *taps) trial {
	tb.Helper()
	p := prober{rig.Local(rig.FreePort(tb)), &http.Transport{MaxIdleConnsPerHost: 2 * pollingSamples}}
	running := append(programs{{s.name(), s.process().Measured()}}, c.start(tb, s.catalog, p.gateway, t)...)
	tb.Cleanup(p.transport.CloseIdleConnections)
	for _, standing := range []service{0, service(*services - 1)} {
		rig.Await(tb, "the gateway to start", func() error { return p.ask(tb.Context(), standing, s.first) })
	}
	running.awaitQuiet(tb)
	return trial{s, p, running, t}
}

// timeChanges makes one change at a time.
func (t trial) timeChanges(tb testing.TB) (changes []change) {
	tb.Helper()
	for range *samples {
		added := t.newService()
		for _, k := range kinds {
			before, backend := t.programs.cpu(tb), t.backendAfter(k)
			c := change{kind: k, service: added, called: time.Now()}
			scheduled := t.register(tb, added, backend.Port)
			var err error
			c.served, err = t.firstAnswer(tb.Context(), added, backend)
			rig.Check(tb, err)
			c.schedule = scheduled()
			t.programs.awaitQuiet(tb)
			if c.cpu = t.programs.cpu(tb).since(before); t.taps != nil {
				c.parts = breakDown(c, t.taps.take())
			}
			changes = append(changes, c)
		}
	}
	return changes
}

// timePolling spreads its changes evenly over one interval between polls. One after another, each
// would come just after a poll, and wait the longest.
func (s *stage) timePolling(tb testing.TB, c contender) []change {
	tb.Helper()
	var changes []change
	for range pollingSamples {
		moving := s.newService()
		s.register(tb, moving, s.first.Port)()
		changes = append(changes, change{kind: newService, service: s.newService()}, change{kind: changedPort, service: moving})
	}
	t := s.start(tb, c, nil)
	var probes errgroup.Group
	pace := time.Tick(pollInterval / time.Duration(len(changes)))
	for i := range changes {
		<-pace
		c, backend := &changes[i], s.backendAfter(changes[i].kind)
		c.called = time.Now()
		scheduled := s.register(tb, c.service, backend.Port)
		probes.Go(func() (err error) {
			c.served, err = t.firstAnswer(tb.Context(), c.service, backend)
			return err
		})
		c.schedule = scheduled()
	}
	rig.Check(tb, probes.Wait())
	return changes
}

// load is what one window has cost.
type load struct {
	lasted   time.Duration
	requests int64
	cpu      cpuTimes
}

// watchLoad calls step at each churnInterval of one window.
func (t trial) watchLoad(tb testing.TB, step func(count int)) load {
	tb.Helper()
	start, requests, cpu := time.Now(), t.taps.requests.Load(), t.programs.cpu(tb)
	pace := time.Tick(churnInterval)
	for count := range int(*window / churnInterval) {
		step(count)
		<-pace
	}
	return load{time.Since(start), t.taps.requests.Load() - requests, t.programs.cpu(tb).since(cpu)}
}

// churn adds a service and changes its port by turns, and checks that the gateway has followed.
func (t trial) churn(tb testing.TB) load {
	tb.Helper()
	var last service
	var backend *rig.Backend
	cost := t.watchLoad(tb, func(count int) {
		k := kinds[count%len(kinds)]
		if backend = t.backendAfter(k); k == newService {
			last = t.newService()
		}
		t.register(tb, last, backend.Port)
	})
	_, err := t.firstAnswer(tb.Context(), last, backend)
	rig.Check(tb, err)
	return cost
}
