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
	running        sync.WaitGroup

	mu         sync.Mutex
	services   map[catalog.ServiceName]*crossDCService
	unreported map[catalog.ServiceName]bool
	// failed says that a read has failed since the last report.
	failed bool
	// readsByDC lets a datacenter that hangs take up only half of the reads.
	readsByDC map[string]*semaphore.Weighted
}

// crossDCService is one followed service of another datacenter.
type crossDCService struct {
	name catalog.ServiceName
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
	return &crossDC{
		client: c, wake: wake, live: make(chan struct{}),
		watches: semaphore.NewWeighted(crossDCWatches), reads: semaphore.NewWeighted(crossDCReads), readsByDC: map[string]*semaphore.Weighted{},
		services: map[catalog.ServiceName]*crossDCService{}, unreported: map[catalog.ServiceName]bool{},
	}
}

// want follows just these services from now until ctx ends. It returns a channel for each new
// one, which is closed at its first answer or failure.
func (d *crossDC) want(ctx context.Context, names map[catalog.ServiceName]bool) (answers []chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, s := range d.services {
		if !names[name] {
			s.drop()
			delete(d.services, name)
			d.unreported[name] = true
		}
	}
	for name := range names {
		if d.services[name] != nil || !fitsInURL(name.Name) {
			continue
		}
		if d.readsByDC[name.Datacenter] == nil {
			d.readsByDC[name.Datacenter] = semaphore.NewWeighted(crossDCReads / 2)
		}
		wanted, drop := context.WithCancel(ctx)
		s := &crossDCService{name: name, client: *d.client, reads: d.readsByDC[name.Datacenter], drop: drop, answered: make(chan struct{})}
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
		d.record(s, entries, suspicion, err)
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
	if err := s.reads.Acquire(ctx, 1); err != nil {
		return false, nil, err
	}
	if err := d.reads.Acquire(ctx, 1); err != nil {
		s.reads.Release(1)
		return false, nil, err
	}
	return false, func() { s.reads.Release(1); d.reads.Release(1) }, nil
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
	entries, meta, err := get[[]*wireEntry](ctx, &s.client, "health/connect/"+s.name.Name, index)
	return slices.DeleteFunc(withoutNulls(entries), func(entry *wireEntry) bool {
		entry.standInFor(s.name.Name)
		service, ok := owner(&entry.Service)
		return !ok || service != s.name.Name
	}), meta.LastIndex, err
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
	causes := map[string]string{}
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
