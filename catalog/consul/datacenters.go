package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

const (
	// crossDCWatches services of other datacenters have a blocking query. The rest are polled.
	crossDCWatches = 8
	crossDCReads   = 4
	crossDCPoll    = 2 * time.Second
	// crossDCWait is short, as a query for a service that is no longer wanted has to run out:
	// Consul goes on counting one that was cancelled.
	crossDCWait = 20 * time.Second
	// crossDCGrace is how long new rules wait for the first word of the services that they lead to.
	crossDCGrace = time.Second
)

// crossDC follows the wanted services of other datacenters. Nothing waits for it for long, and its
// failures are problems, not failures of the source.
type crossDC struct {
	client *client
	wake   chan<- struct{}
	// live is closed once long-lived requests may be opened.
	live           chan struct{}
	watches, reads chan struct{}
	running        sync.WaitGroup

	mu         sync.Mutex
	services   map[catalog.ServiceName]*crossDCService
	unreported map[catalog.ServiceName]bool
	// failed says that a read has failed since the last report. Unlike news, that is no word from Consul.
	failed bool
	// readsByDC lets a datacenter that hangs hold only half of the reads.
	readsByDC map[string]chan struct{}
}

type crossDCService struct {
	drop     context.CancelFunc
	answered chan struct{}
	entries  []*wireEntry
	err      error
	// suspicion is why what the unreported entries lack may not be gone.
	suspicion string
}

func newCrossDC(c *client, wake chan<- struct{}) *crossDC {
	return &crossDC{
		client: c, wake: wake, live: make(chan struct{}), watches: make(chan struct{}, crossDCWatches), reads: make(chan struct{}, crossDCReads),
		services: map[catalog.ServiceName]*crossDCService{}, unreported: map[catalog.ServiceName]bool{}, readsByDC: map[string]chan struct{}{},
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
			d.readsByDC[name.Datacenter] = make(chan struct{}, crossDCReads/2)
		}
		wanted, drop := context.WithCancel(ctx)
		s, dcReads := &crossDCService{drop: drop, answered: make(chan struct{})}, d.readsByDC[name.Datacenter]
		d.services[name], answers = s, append(answers, s.answered)
		d.running.Go(func() { d.follow(ctx, wanted, name, s, dcReads) })
	}
	return answers
}

func (d *crossDC) follow(ctx, wanted context.Context, name catalog.ServiceName, s *crossDCService, dcReads chan struct{}) {
	pace, retry := rate.NewLimiter(rate.Every(minQueryInterval), 2), remote.NewBackOff()
	answered := sync.OnceFunc(func() { close(s.answered) })
	var index uint64
	for pace.Wait(wanted) == nil {
		slots := []chan struct{}{d.watches}
		if index == 0 || !tryAcquire(d.watches) {
			if index > 0 && !remote.Sleep(wanted, crossDCPoll) {
				return
			}
			if index, slots = 0, []chan struct{}{dcReads, d.reads}; !acquire(wanted, slots) {
				return
			}
		}
		entries, newIndex, err := d.readConfirmed(ctx, name, index, s.entries)
		suspicion := ""
		if lost := missing(s.entries, entries); err == nil && len(lost) > 0 {
			suspicion, err = d.findSuspicion(ctx, name.Datacenter, lost)
		}
		release(slots)
		if index = max(newIndex, 1); err != nil {
			index = 0
		}
		d.record(name, s, entries, suspicion, err)
		answered()
		if err != nil {
			remote.Sleep(wanted, retry.NextBackOff())
			continue
		}
		retry.Reset()
		select {
		case <-d.live:
		case <-wanted.Done():
		}
	}
}

var errNoNodes = errors.New("no node is visible there: the ACL token lacks node:read, or the servers have only just started")

// readConfirmed believes no loss and no fall of the index that a blocking query reports. Consul's
// streaming backend answers those from the agent's own view, which is empty, with index 1, while
// it has no snapshot. A read that does not block goes to the servers.
func (d *crossDC) readConfirmed(ctx context.Context, name catalog.ServiceName, index uint64, before []*wireEntry) ([]*wireEntry, uint64, error) {
	if index > 0 {
		entries, newIndex, err := d.read(ctx, name, index, false)
		if err != nil || newIndex >= index && len(missing(before, entries)) == 0 {
			return entries, newIndex, err
		}
	}
	return d.read(ctx, name, 0, len(before) > 0)
}

// read asks for what Consul's own proxies dial: the service's proxies and its Connect-native instances.
func (d *crossDC) read(ctx context.Context, name catalog.ServiceName, index uint64, hadAny bool) (entries []*wireEntry, newIndex uint64, err error) {
	ctx, stop := context.WithTimeout(ctx, requestTimeout+crossDCWait*time.Duration(min(index, 1))) //nolint:gosec // It is 0 or 1.
	defer stop()
	options, cancel := d.client.query(ctx, index)
	defer cancel()
	options.Datacenter, options.WaitTime = name.Datacenter, min(options.WaitTime, crossDCWait)
	meta, err := d.client.api.Raw().Query("/v1/health/connect/"+name.Name, &entries, options)
	if err != nil {
		return nil, 0, d.client.describe(err)
	}
	entries = slices.DeleteFunc(entries, func(entry *wireEntry) bool {
		if entry == nil {
			return true
		}
		service, ok := owner(&entry.Service)
		return !ok || service != name.Name
	})
	if hadAny && len(entries) == 0 {
		var nodes []wireNode
		options.WaitIndex = 0
		if _, err := d.client.api.Raw().Query("/v1/catalog/nodes", &nodes, options); err != nil {
			return nil, 0, d.client.describe(err)
		} else if len(nodes) == 0 {
			return nil, 0, errNoNodes
		}
	}
	return entries, meta.LastIndex, nil
}

// findSuspicion returns a sign that the losses may be false, if there is one.
func (d *crossDC) findSuspicion(ctx context.Context, datacenter string, lost []*wireEntry) (suspicion string, err error) {
	there := *d.client
	there.datacenter = datacenter
	if fallen, err := there.indexFell(ctx, lost, 0); fallen || err != nil {
		return "the index of datacenter " + datacenter + " has fallen", err
	}
	if hidden, _ := there.hiddenByACLs(ctx, lost); hidden {
		return suspectRights, nil
	}
	return "", nil
}

func (d *crossDC) record(name catalog.ServiceName, s *crossDCService, entries []*wireEntry, suspicion string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.err = err; err == nil {
		s.entries, s.suspicion = entries, cmp.Or(s.suspicion, suspicion)
		d.unreported[name] = true
	}
	d.failed = d.failed || err != nil
	remote.Signal(d.wake)
}

// remap has every service reported again.
func (d *crossDC) remap() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.services {
		d.unreported[name] = true
	}
}

func (d *crossDC) hasChanges() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.unreported) > 0
}

func (d *crossDC) hasNewProblems() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failed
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
		update.Problems = append(update.Problems, catalog.Problem{
			Subject: "datacenter " + datacenter, Cause: causes[datacenter],
			Fix: "restore the way to it, or correct its name; until then the instances that were last seen there stay in use",
		})
	}
}

func tryAcquire(slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// acquire takes a slot of each, or none.
func acquire(ctx context.Context, all []chan struct{}) bool {
	for i, slots := range all {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			release(all[:i])
			return false
		}
	}
	return true
}

func release(all []chan struct{}) {
	for _, slots := range all {
		<-slots
	}
}
