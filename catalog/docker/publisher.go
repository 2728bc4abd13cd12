package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/problem"
)

// report is the whole content of one engine.
type report struct {
	node      catalog.Node
	instances []catalog.Instance
	// unknown names the containers that are listed, and have never been inspected. A saved instance stands in for each.
	unknown  []string
	problems []catalog.Problem
	// failing says that the engine still cannot be read, though its event stream has brought news.
	failing bool
}

// engineState is the last report of an engine, or else its saved content.
type engineState struct {
	report
	name string
	// known says that there is either, and answered that there is a report.
	known, answered bool
	failure         error
}

// publisher joins the engines' reports, and tells the sink what has changed. It is safe for concurrent use.
type publisher struct {
	sink catalog.Sink
	// stopped reports whether the source's context has ended.
	stopped func() bool

	mu      sync.Mutex
	engines []*engineState
	// reported is nil until the first update.
	reported map[string]catalog.Service
}

// newPublisher returns a publisher in which each engine starts with its part of the sink's saved state.
func newPublisher(ctx context.Context, sink catalog.Sink, names []string) *publisher {
	p := &publisher{sink: sink, stopped: func() bool { return ctx.Err() != nil }}
	p.engines = lists.Map(names, func(name string) *engineState { return &engineState{name: name} })
	if restorer, ok := sink.(remote.Restorer); ok {
		p.restore(restorer.Restored())
	}
	return p
}

func (p *publisher) restore(services []*catalog.Service, nodes []catalog.Node) {
	for _, node := range nodes {
		if e := p.engine(node.Name); e != nil {
			e.node, e.known = node, true
		}
	}
	for _, service := range services {
		for _, instance := range service.Instances {
			if e := p.engine(instance.Node.Name); e != nil && instance.Container != nil {
				e.instances = append(e.instances, instance)
			}
		}
	}
}

func (p *publisher) engine(name string) *engineState {
	return lists.Find(p.engines, func(e *engineState) bool { return e.name == name })
}

// replace takes an engine's content.
func (p *publisher) replace(r report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.engine(r.node.Name)
	r.instances = append(r.instances, lists.Filter(e.instances, func(i catalog.Instance) bool { return slices.Contains(r.unknown, i.ID) })...)
	e.report, e.known, e.answered = r, true, true
	if !r.failing {
		e.failure = nil
	}
	p.publish()
}

// fail records why an engine cannot be read. Its content stays.
func (p *publisher) fail(name string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.engine(name).failure = err
	p.publish()
}

// stopWaiting lets the first update go without the engines that are still silent. If all are, there is none to give.
func (p *publisher) stopWaiting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reported != nil || len(p.engines) == 1 {
		return
	}
	for _, e := range lists.Filter(p.engines, (*engineState).isSilent) {
		e.failure = fmt.Errorf("%s has not answered yet", e.name)
	}
	p.publish()
}

func (e *engineState) isSilent() bool { return !e.answered && e.failure == nil }

// publish tells the sink the state of all engines. The source as a whole fails if they all do, or if nothing is known of
// one. Any other failure is only a problem, since the proxies of a failing source may keep endpoints that have changed.
func (p *publisher) publish() {
	if p.stopped() || slices.ContainsFunc(p.engines, (*engineState).isSilent) {
		return
	}
	failed := lists.Filter(p.engines, func(e *engineState) bool { return e.failure != nil })
	failing := len(failed) == len(p.engines) || !lists.Every(failed, func(e *engineState) bool { return e.known })
	if failing {
		p.sink.Fail(errors.New(strings.Join(lists.Map(failed, func(e *engineState) string { return e.failure.Error() }), "; ")))
	}
	// A single read ends at the failure, and must not be given a part of the catalog for the whole.
	if p.stopped() || !slices.ContainsFunc(p.engines, func(e *engineState) bool { return e.answered }) {
		return
	}
	update := p.nextUpdate()
	update.Failing = failing
	if !failing {
		update.Problems = append(update.Problems, lists.Map(failed, (*engineState).unreadProblem)...)
	}
	p.sink.Update(update)
}

func (e *engineState) unreadProblem() catalog.Problem {
	p := problem.Error(engineSubject(e.name), sourceName, e.failure.Error(),
		"remove the cause and it is read again by itself; until then its last good content stays in use")
	p.Kind = catalog.ProblemSourceUnread
	return p
}

func engineSubject(name string) catalog.Subject {
	about := problem.Source(sourceName)
	about.Part = "engine " + name
	return about
}

// nextUpdate returns what has changed since the last one. Every update is orderly, even the first after an outage: an engine
// runs its containers itself, so one that it does not list has ended, and any other container may now have its IP.
func (p *publisher) nextUpdate() catalog.Update {
	update := catalog.Update{Complete: p.reported == nil, OmitsEmpty: true, Orderly: true}
	var instances []catalog.Instance
	for _, e := range p.engines {
		instances = append(instances, e.instances...)
		if e.known {
			update.Nodes = append(update.Nodes, e.node)
		}
		if e.failure == nil {
			update.Problems = append(update.Problems, e.problems...)
		}
	}
	services := group(instances)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if !reflect.DeepEqual(services[name], p.reported[name]) {
			update.Services = append(update.Services, services[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.reported)) {
		if _, kept := services[name]; !kept {
			update.Removed = append(update.Removed, p.reported[name].Name)
		}
	}
	p.reported = services
	return update
}
