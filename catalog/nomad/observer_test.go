package nomad

import (
	"context"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NOMAD_") {
			_ = os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

// pipes is a network in memory, on which a synctest bubble's clock can run.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if connection, open := <-p; open {
		return connection, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }

func (pipes) Addr() net.Addr { return &net.UnixAddr{} }

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// observer is the sink of a source that follows a fake in a synctest bubble. The fake's lock guards its fields.
type observer struct {
	t                            *testing.T
	nomad                        *fakeNomad
	complete                     bool
	services                     map[string]catalog.Service
	nodes                        []catalog.Node
	problems                     []catalog.Problem
	failure                      error
	connections, mostConnections int
	updates                      int
	// first describes the complete update.
	first string
	// suspects has the suspicion of each suspect update, and sizes the distinct numbers of services so far.
	orderly  bool
	suspects []string
	sizes    []int
}

// follow returns when the source has had a second to read.
func follow(t *testing.T, nomad *fakeNomad, options Options) *observer {
	t.Helper()
	options.Address = "nomad.test:1"
	c, err := newClient(options)
	if err != nil {
		t.Fatal(err)
	}
	o := &observer{t: t, nomad: nomad, services: map[string]catalog.Service{}}
	network, server := make(pipes), &http.Server{Handler: nomad}
	transport := c.http.Transport.(*remote.Transport).Base
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		nomad.edit(func() {
			o.connections++
			o.mostConnections = max(o.mostConnections, o.connections)
		})
		near, far := net.Pipe()
		network <- far
		return countedConn{near, sync.OnceFunc(func() { nomad.edit(func() { o.connections-- }) })}, nil
	}
	go func() { _ = server.Serve(network) }()
	var watching sync.WaitGroup
	watching.Go(func() { source{c, options}.Watch(t.Context(), o) })
	t.Cleanup(func() {
		watching.Wait()
		pass(time.Second)
		_ = server.Close()
	})
	pass(time.Second)
	return o
}

// pass moves the bubble's clock.
func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (o *observer) Update(update catalog.Update) {
	o.nomad.edit(func() {
		if o.complete = o.complete || update.Complete; !o.complete {
			o.t.Error("the first update is not complete")
		}
		for _, service := range update.Services {
			o.services[service.Name.String()] = service
		}
		for _, name := range update.Removed {
			delete(o.services, name.String())
		}
		if update.Nodes != nil {
			o.nodes = update.Nodes
		}
		o.orderly = update.Orderly
		o.failure, o.problems = nil, update.Problems
		o.sizes = slices.Compact(append(o.sizes, len(o.services)))
		if o.updates++; update.Suspect != "" {
			o.suspects = append(o.suspects, update.Suspect)
		}
	})
	if update.Complete {
		o.first = o.describe()
	}
}

func (o *observer) Fail(err error) { o.nomad.edit(func() { o.failure = err }) }

// describe writes SERVICE:ALLOCATION for each instance, with what keeps it out, and then what is wrong.
func (o *observer) describe() string {
	o.nomad.mu.Lock()
	defer o.nomad.mu.Unlock()
	var words []string
	for _, name := range slices.Sorted(maps.Keys(o.services)) {
		for _, instance := range o.services[name].Instances {
			words = append(words, name+":"+instance.Allocation)
			if instance.Unregistered {
				words = append(words, "(unregistered)")
			}
			for _, condition := range instance.Conditions {
				words = append(words, "("+condition.Reason+")")
			}
		}
	}
	for _, problem := range o.problems {
		words = append(words, "[problem: "+problem.Subject+"]")
	}
	if o.failure != nil {
		words = append(words, "[failing]")
	}
	return strings.Join(words, " ")
}

func (o *observer) expectAfter(duration time.Duration, want string) {
	o.t.Helper()
	if pass(duration); o.describe() != want {
		o.t.Fatalf("got  %s\nwant %s", o.describe(), want)
	}
}

// expect allows only the time that an event takes.
func (o *observer) expect(want string) {
	o.t.Helper()
	o.expectAfter(100*time.Millisecond, want)
}

func (o *observer) instances(service string) (instances []catalog.Instance) {
	o.nomad.edit(func() { instances = o.services[service].Instances })
	return instances
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
