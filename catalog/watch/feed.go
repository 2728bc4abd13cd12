package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/mesh"
	"github.com/muster/muster/internal/problemlog"
)

// SourceStatus is the state of one source.
type SourceStatus struct {
	Name string `json:"name"`
	// Ready says that the source has been read completely at least once.
	Ready bool `json:"ready"`
	// Error is why the source cannot be read now.
	Error     string    `json:"error,omitempty"`
	Services  int       `json:"services"`
	Instances int       `json:"instances"`
	Nodes     int       `json:"nodes"`
	UpdatedAt time.Time `json:"updated_at,omitzero"`
}

// feed is the sink of one source: its latest content, and which names the store has yet to see.
type feed struct {
	source   catalog.Source
	signal   func()
	problems *problemlog.Log[string]

	mu          sync.Mutex
	ready       bool
	failure     error
	updatedAt   time.Time
	services    map[catalog.ServiceName]*catalog.Service
	nodes       []catalog.Node
	ownProblems []catalog.Problem
	unseen      map[catalog.ServiceName]*catalog.Service
	access      *mesh.Access
	// Traffic rules move along with the services that they are about: into an update, and out by take.
	nextTraffic, traffic, takenTraffic *mesh.Traffic
}

func newFeed(source catalog.Source, signal func(), problems *problemlog.Log[string]) *feed {
	return &feed{
		source:   source,
		signal:   signal,
		problems: problems,
		services: map[catalog.ServiceName]*catalog.Service{},
		unseen:   map[catalog.ServiceName]*catalog.Service{},
	}
}

func (f *feed) Update(update catalog.Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := make(map[catalog.ServiceName]bool, len(update.Services))
	for _, service := range update.Services {
		service.Name = canonical(service.Name)
		listed[service.Name] = true
		if !reflect.DeepEqual(f.services[service.Name], &service) {
			f.services[service.Name], f.unseen[service.Name] = &service, &service
		}
	}
	for _, name := range update.Removed {
		f.remove(canonical(name))
	}
	if update.Complete {
		for name := range f.services {
			if !listed[name] {
				f.remove(name)
			}
		}
	}
	if update.Complete || update.Nodes != nil {
		f.nodes = update.Nodes
	}
	f.ownProblems, f.traffic = f.withSource(update.Problems), f.nextTraffic
	f.ready, f.failure, f.updatedAt = f.ready || update.Complete, nil, time.Now()
	f.problems.Set(f.source.Name(), f.ownProblems)
	f.signal()
}

func (f *feed) withSource(problems []catalog.Problem) []catalog.Problem {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].Source = cmp.Or(problems[i].Source, f.source.Name())
	}
	return problems
}

func (f *feed) remove(name catalog.ServiceName) {
	if f.services[name] != nil {
		delete(f.services, name)
		f.unseen[name] = nil
	}
}

func (f *feed) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = err
	meanwhile := "its last good content stays in use"
	if !f.ready {
		meanwhile = "nothing is served"
	}
	f.problems.Set(f.source.Name(), append(slices.Clip(f.ownProblems), catalog.Problem{
		Subject: "source " + f.source.Name(),
		Source:  f.source.Name(),
		Cause:   err.Error(),
		Fix:     "remove the cause and it is read again by itself; until then " + meanwhile,
	}))
}

// take returns the services that changed since the last call, nil for those that are gone.
func (f *feed) take() (changed map[catalog.ServiceName]*catalog.Service, ready bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed, f.unseen = f.unseen, map[catalog.ServiceName]*catalog.Service{}
	f.takenTraffic = f.traffic
	return changed, f.ready
}

func (f *feed) listNodes() []catalog.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes
}

func (f *feed) status() SourceStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := SourceStatus{Name: f.source.Name(), Ready: f.ready, Services: len(f.services), Nodes: len(f.nodes), UpdatedAt: f.updatedAt}
	if f.failure != nil {
		status.Error = f.failure.Error()
	}
	for _, service := range f.services {
		status.Instances += len(service.Instances)
	}
	return status
}

func (f *feed) readOnce(ctx context.Context) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	f.source.Watch(reading, &firstReport{feed: f, stop: stop})

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ready {
		return nil
	}
	return fmt.Errorf("source %s: %w", f.source.Name(), cmp.Or(f.failure, ctx.Err(), errors.New("it stopped without a complete read")))
}

// firstReport is a sink that stops its source at the first complete read or failure.
type firstReport struct {
	feed *feed
	stop context.CancelFunc
}

func (r *firstReport) Update(update catalog.Update) {
	r.feed.Update(update)
	if update.Complete {
		r.stop()
	}
}

func (r *firstReport) Fail(err error) {
	r.feed.Fail(err)
	r.stop()
}

func canonical(name catalog.ServiceName) catalog.ServiceName {
	name.Namespace = cmp.Or(name.Namespace, catalog.DefaultNamespace)
	return name
}
