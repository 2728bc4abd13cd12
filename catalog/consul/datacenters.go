package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// crossDCWatches is how many services of other datacenters have a blocking query. The rest are polled.
	crossDCWatches = 8
	crossDCReads   = 4
	crossDCPoll    = 2 * time.Second
	// crossDCWait is short, as a query for a service that is no longer wanted has to run out:
	// Consul goes on counting one that was cancelled.
	crossDCWait = 20 * time.Second
	// crossDCGrace is how long new rules wait for the first answer about the services that they lead to.
	crossDCGrace = time.Second
)

// crossDC follows the services of other datacenters that traffic may go to. Nothing waits for it for long, and its failures
// are problems, not failures of the source.
type crossDC struct {
	client *client
	wake   chan<- struct{}
	// live is closed once long-lived requests may be opened.
	live chan struct{}
	// watches limits the blocking queries, and reads all other requests.
	watches, reads *semaphore.Weighted
	// readsByDC has a semaphore for each datacenter, so that one that hangs takes up only half of the reads.
	readsByDC sync.Map
	running   sync.WaitGroup
	directory *gatewayDirectory

	mu         sync.Mutex
	services   map[catalog.ServiceName]*crossDCService
	unreported map[catalog.ServiceName]bool
	// failed says that a read has failed since the last report.
	failed bool
}

// crossDCService is one followed service of another datacenter.
type crossDCService struct {
	name catalog.ServiceName
	// gateways says that the name is one of mesh gateways.
	gateways bool
	// client asks the service's datacenter, and reads is that datacenter's share of the requests.
	client client
	reads  *semaphore.Weighted
	// drop stops following it. answered is closed at its first answer or failure.
	drop     context.CancelFunc
	answered chan struct{}
	entries  []*wireEntry
	err      error
	// suspicion is why what the unreported entries lack may not be gone.
	suspicion string
}

func newCrossDC(c *client, wake chan<- struct{}) *crossDC {
	d := &crossDC{
		client: c, wake: wake, live: make(chan struct{}),
		watches: semaphore.NewWeighted(crossDCWatches), reads: semaphore.NewWeighted(crossDCReads),
		services: map[catalog.ServiceName]*crossDCService{}, unreported: map[catalog.ServiceName]bool{},
	}
	d.directory = &gatewayDirectory{crossDC: d, datacenters: map[string]*gatewayList{}}
	return d
}

// want follows just these services, or just these mesh gateways, from now until ctx ends. It returns a channel for each new
// one, which is closed at its first answer or failure.
func (d *crossDC) want(ctx context.Context, names map[catalog.ServiceName]bool, gateways bool) (answers []chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, s := range d.services {
		// Where an upstream has the name of some gateways, they win.
		if s.gateways == gateways && !names[name] || gateways && !s.gateways && names[name] {
			s.drop()
			delete(d.services, name)
			d.unreported[name] = true
		}
	}
	for name := range names {
		if d.services[name] != nil || !fitsInURL(name.Name) {
			continue
		}
		wanted, drop := context.WithCancel(ctx)
		s := &crossDCService{name: name, gateways: gateways, client: *d.client, reads: d.readsOf(name.Datacenter), drop: drop, answered: make(chan struct{})}
		s.client.datacenter, s.client.wait = name.Datacenter, crossDCWait
		d.services[name], answers = s, append(answers, s.answered)
		d.running.Go(func() { d.follow(ctx, wanted, s) })
	}
	return answers
}

// follow reads a service until wanted ends. Its requests end only with ctx, for the reason given at [crossDCWait].
func (d *crossDC) follow(ctx, wanted context.Context, s *crossDCService) {
	answered := sync.OnceFunc(func() { close(s.answered) })
	var index uint64
	repeat(wanted, func() error {
		blocking, release, err := d.takeTurn(wanted, s, index > 0)
		if err != nil {
			return err
		}
		if !blocking {
			index = 0
		}
		entries, newIndex, err := s.readConfirmed(ctx, index)
		suspicion := ""
		if lost := missing(s.entries, entries); err == nil && len(lost) > 0 {
			suspicion, err = s.findSuspicion(ctx, lost)
		}
		release()
		index = nextIndex(0, newIndex, err)
		changed := !slices.EqualFunc(s.entries, entries, sameHealth)
		d.record(s, entries, suspicion, err)
		if s.gateways && err == nil && changed {
			d.directory.relist(s.name.Datacenter)
		}
		answered()
		if err == nil {
			select {
			case <-d.live:
			case <-wanted.Done():
			}
		}
		return err
	})
}

// takeTurn waits until a service may be read. One that is up to date gets a blocking query if any is free, and else
// waits for its next poll.
func (d *crossDC) takeTurn(ctx context.Context, s *crossDCService, upToDate bool) (blocking bool, release func(), err error) {
	if upToDate {
		blocking = d.watches.TryAcquire(1)
		if blocking {
			return true, func() { d.watches.Release(1) }, nil
		}
		wakeup.Sleep(ctx, crossDCPoll)
	}
	release, err = d.acquireRead(ctx, s.reads)
	return false, release, err
}

// readsOf returns a datacenter's share of the reads.
func (d *crossDC) readsOf(datacenter string) *semaphore.Weighted {
	share, _ := d.readsByDC.LoadOrStore(datacenter, semaphore.NewWeighted(crossDCReads/2))
	return share.(*semaphore.Weighted) //nolint:forcetypeassert // Nothing else is stored.
}

// acquireRead waits until a datacenter that has some share of the reads may be asked.
func (d *crossDC) acquireRead(ctx context.Context, share *semaphore.Weighted) (release func(), err error) {
	if err := share.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := d.reads.Acquire(ctx, 1); err != nil {
		share.Release(1)
		return nil, err
	}
	return func() { share.Release(1); d.reads.Release(1) }, nil
}

// sameHealth reports whether two entries are one registration, whose checks have the same results.
func sameHealth(a, b *wireEntry) bool {
	return a.Node.Node == b.Node.Node && a.Service.ID == b.Service.ID &&
		slices.EqualFunc(a.Checks, b.Checks, func(x, y wireCheck) bool { return x.Status == y.Status })
}

var errNoNodes = errors.New("no node is visible there: the ACL token lacks node:read, or the servers have only just started")

// readConfirmed reads the service, and checks with the servers any removal or fall of the index that a blocking query reports.
// Consul's streaming backend answers such a query from the agent's own view, which is empty, with index 1, while it has no snapshot.
func (s *crossDCService) readConfirmed(ctx context.Context, index uint64) ([]*wireEntry, uint64, error) {
	if index > 0 {
		entries, newIndex, err := s.read(ctx, index)
		if err != nil || newIndex >= index && len(missing(s.entries, entries)) == 0 {
			return entries, newIndex, err
		}
	}
	entries, newIndex, err := s.read(ctx, 0)
	if err != nil || len(entries) > 0 || len(s.entries) == 0 {
		return entries, newIndex, err
	}
	nodes, _, err := get[[]wireNode](ctx, &s.client, nodesPath, 0)
	if err == nil && len(nodes) == 0 {
		err = errNoNodes
	}
	return nil, newIndex, err
}

// read asks for what Consul's own proxies dial: the service's proxies, its terminating gateways and its Connect-native instances.
func (s *crossDCService) read(ctx context.Context, index uint64) ([]*wireEntry, uint64, error) {
	if s.gateways {
		return s.readGateways(ctx, index)
	}
	entries, meta, err := get[[]*wireEntry](ctx, &s.client, "health/connect/"+s.name.Name, index)
	return slices.DeleteFunc(withoutNulls(entries), func(entry *wireEntry) bool {
		entry.standInFor(s.name.Name)
		service, ok := owner(&entry.Service)
		return !ok || service != s.name.Name
	}), meta.LastIndex, err
}

// readGateways asks for the mesh gateways of the name.
func (s *crossDCService) readGateways(ctx context.Context, index uint64) ([]*wireEntry, uint64, error) {
	entries, meta, err := get[[]*wireEntry](ctx, &s.client, "health/service/"+s.name.Name, index)
	return slices.DeleteFunc(withoutNulls(entries), func(entry *wireEntry) bool {
		return entry.Service.Service != s.name.Name || entry.Service.gatewayKind() != catalog.MeshGateway
	}), meta.LastIndex, err
}

// hasEntries reports whether a followed service had any registration at its last read.
func (d *crossDC) hasEntries(name catalog.ServiceName) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.services[name] != nil && len(d.services[name].entries) > 0
}

// calledDatacenters lists those in which a service is followed, gateways aside.
func (d *crossDC) calledDatacenters() (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, s := range d.services {
		if !s.gateways {
			names = lists.AppendNew(names, name.Datacenter)
		}
	}
	return names
}

// noteFailure has the problems of datacenters reported again.
func (d *crossDC) noteFailure() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = true
	wakeup.Signal(d.wake)
}

// findSuspicion says why the lost registrations may not be gone, if there is a reason.
func (s *crossDCService) findSuspicion(ctx context.Context, lost []*wireEntry) (suspicion string, err error) {
	if fallen, err := s.client.indexFell(ctx, lost, 0); fallen || err != nil {
		return "the index of datacenter " + s.name.Datacenter + " has fallen", err
	}
	if hidden, _ := s.client.hiddenByACLs(ctx, lost); hidden {
		return suspectRights, nil
	}
	return "", nil
}

// record keeps the outcome of a read for the next update. A failure leaves the last entries in use.
func (d *crossDC) record(s *crossDCService, entries []*wireEntry, suspicion string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s.err, d.failed = err, d.failed || err != nil
	if err == nil {
		s.entries, s.suspicion = entries, cmp.Or(s.suspicion, suspicion)
		d.unreported[s.name] = true
	}
	wakeup.Signal(d.wake)
}

// remap has every service reported again.
func (d *crossDC) remap() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.services {
		d.unreported[name] = true
	}
}

// unreportedChanges reports whether any service has changed since the last report, and whether any read has failed.
func (d *crossDC) unreportedChanges() (changed, failed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.unreported) > 0, d.failed
}

// addTo adds the services that were read since the last call, and one problem for each datacenter that fails.
func (d *crossDC) addTo(update *catalog.Update, rules centralConfig) {
	causes := d.directory.failures()
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.unreported {
		if s := d.services[name]; s != nil && len(s.entries) > 0 {
			service := rules.mapService(name, slices.Clone(s.entries))
			// What is wrong with its proxies' settings is for whoever serves them to say.
			service.Problems = nil
			update.Services = append(update.Services, service)
		} else {
			update.Removed = append(update.Removed, name)
		}
	}
	clear(d.unreported)
	d.failed = false
	for name, s := range d.services {
		update.Suspect, s.suspicion = cmp.Or(update.Suspect, s.suspicion), ""
		if s.err != nil {
			causes[name.Datacenter] = max(causes[name.Datacenter], s.err.Error())
		}
	}
	for _, datacenter := range slices.Sorted(maps.Keys(causes)) {
		update.Problems = append(update.Problems, problem.Error(catalog.Subject{Kind: "datacenter", Name: datacenter}, "", causes[datacenter],
			"restore the way to it, or correct its name; until then the instances that were last seen there stay in use"))
	}
}
