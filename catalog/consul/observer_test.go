package consul

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/muster/muster/catalog"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CONSUL_") {
			_ = os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

// observer is the sink of a source that follows a fake. The fake's lock guards its fields.
type observer struct {
	t        *testing.T
	consul   *fakeConsul
	services map[string]catalog.Service
	problems []catalog.Problem
	failure  error
	// states are the distinct contents so far, as describe writes them.
	states []string
	// suspects has the content after each suspect update, and its suspicion.
	suspects []string
	updates  int
}

func follow(t *testing.T, consul *fakeConsul, options Options) *observer {
	t.Helper()
	options.Address = consul.Listener.Addr().String()
	source, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	o := &observer{t: t, consul: consul, services: map[string]catalog.Service{}}
	var running sync.WaitGroup
	running.Go(func() { source.Watch(t.Context(), o) })
	t.Cleanup(running.Wait)
	return o
}

func (o *observer) Update(update catalog.Update) {
	o.consul.edit(func() {
		if o.states == nil && !update.Complete {
			o.t.Error("the first update is not complete")
		}
		for _, service := range update.Services {
			o.services[service.Name.Name] = service
		}
		for _, name := range update.Removed {
			delete(o.services, name.Name)
		}
		o.failure, o.problems, o.states = nil, update.Problems, slices.Compact(append(o.states, o.describe()))
		if o.updates++; update.Suspect != "" {
			o.suspects = append(o.suspects, o.describe()+": "+update.Suspect)
		}
	})
}

func (o *observer) Fail(err error) { o.consul.edit(func() { o.failure = err }) }

// describe writes NAME@NODE:PORT for each instance, with "!" after one that does not pass.
func (o *observer) describe() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(o.services)) {
		for _, i := range o.services[name].Instances {
			words = append(words, fmt.Sprintf("%s@%s:%d%s", name, i.Node.Name, i.Address.Port, strings.Repeat("!", len(i.Conditions))))
		}
	}
	return strings.Join(words, " ")
}

func (o *observer) await(what string, condition func() bool) {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(o.t.Context(), 15*time.Second)
	defer cancel()
	o.consul.mu.Lock()
	defer o.consul.mu.Unlock()
	if !o.consul.await(ctx.Done(), condition) {
		o.t.Fatalf("gave up waiting for %.200q: content is %.200q, failure is %v", what, o.describe(), o.failure)
	}
}

func (o *observer) awaitContent(want string) {
	o.t.Helper()
	o.await(want, func() bool { return o.failure == nil && o.states != nil && o.describe() == want })
}

func (o *observer) awaitFailure(want string) {
	o.t.Helper()
	o.await(want, func() bool { return o.failure != nil && strings.Contains(o.failure.Error(), want) })
}

func (o *observer) awaitBlockingQueries() {
	o.t.Helper()
	o.await("every query to block on its index", func() bool { return maps.Equal(o.consul.blocked, o.consul.indexOf) })
}

// checkHistory wants these contents and no other to have been reported.
func (o *observer) checkHistory(want ...string) {
	o.t.Helper()
	o.consul.mu.Lock()
	defer o.consul.mu.Unlock()
	if !slices.Equal(o.states, want) {
		o.t.Errorf("contents were %q, want %q", o.states, want)
	}
}
