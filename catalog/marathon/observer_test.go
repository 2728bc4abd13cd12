package marathon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// observer is a sink.
type observer struct {
	t  *testing.T
	mu sync.Mutex
	content
	failure error
	// states are the distinct contents so far.
	states []string
	// onReport is called after each call to the sink.
	onReport func()
}

func (o *observer) Update(update catalog.Update) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := fmt.Sprintf("%+v", update); strings.Contains(text, marathontest.Secret) {
		o.t.Errorf("an update holds an app's env: %s", text)
	}
	o.apply(update)
	o.failure, o.states = nil, slices.Compact(append(o.states, o.serving(catalog.AddressAuto)))
	if o.onReport != nil {
		o.onReport()
	}
}

func (o *observer) Fail(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure = err; o.onReport != nil {
		o.onReport()
	}
}

// expect wants no failure where that text is empty.
func (o *observer) expect(serving, failure, cause string) {
	o.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.check(o.t, serving, cause)
	if (o.failure == nil) != (failure == "") || o.failure != nil && !strings.Contains(o.failure.Error(), failure) {
		o.t.Errorf("the failure is %v, want %q", o.failure, failure)
	}
}

func (o *observer) expectHistory(want ...string) {
	o.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Equal(o.states, want) {
		o.t.Errorf("the contents were %q, want %q", o.states, want)
	}
}

// readOnce ends the source from within its first report.
func readOnce(t *testing.T, source catalog.Source) *observer {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	o := &observer{t: t, onReport: stop}
	source.Watch(ctx, o)
	return o
}

// cluster is a network in memory, so that its servers and their client run on a test's own clock.
type cluster struct {
	t         *testing.T
	listeners map[string]*pipeListener
}

func inCluster(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &cluster{t, map[string]*pipeListener{}}) })
}

// pass moves the test's clock on, and lets everything that is due by then finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// moment is far less than any poll interval, so what shows within it came from an event.
const moment = time.Second

func (c *cluster) start(address string, apps ...marathontest.App) *marathontest.Server {
	return c.startAt(address, "", apps...)
}

func (c *cluster) startAt(address, path string, apps ...marathontest.App) *marathontest.Server {
	c.listeners[address] = &pipeListener{address: pipeAddress(address), accepted: make(chan net.Conn), closed: make(chan struct{})}
	server := marathontest.Start(c.t, marathontest.Options{Listener: c.listeners[address], Path: path})
	server.SetApps(apps...)
	return server
}

func (c *cluster) source(options Options) catalog.Source {
	c.t.Helper()
	made, err := New(options)
	if err != nil {
		c.t.Fatal(err)
	}
	transport := made.(source).client.transport.Base
	transport.Proxy, transport.DialContext = nil, c.dial
	return made
}

func (c *cluster) follow(options Options) *observer {
	c.t.Helper()
	source, o := c.source(options), &observer{t: c.t}
	var running sync.WaitGroup
	running.Go(func() { source.Watch(c.t.Context(), o) })
	c.t.Cleanup(running.Wait)
	pass(moment)
	return o
}

func (c *cluster) dial(_ context.Context, _, address string) (net.Conn, error) {
	if listener := c.listeners[address]; listener != nil {
		near, far := net.Pipe()
		select {
		case listener.accepted <- far:
			return near, nil
		case <-listener.closed:
		}
	}
	return nil, errors.New("connection refused")
}

type pipeListener struct {
	address  pipeAddress
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return l.address }

type pipeAddress string

func (pipeAddress) Network() string  { return "pipe" }
func (a pipeAddress) String() string { return string(a) }

// web is an app with one running task for each port.
func web(ports ...int) marathontest.App {
	app := marathontest.App{ID: "/web"}
	for _, port := range ports {
		app.Tasks = append(app.Tasks, marathontest.Task{ID: fmt.Sprint("web.", port), Host: "agent", Ports: []int{port}})
	}
	return app
}

func urls(servers ...*marathontest.Server) (options Options) {
	for _, server := range servers {
		options.URLs = append(options.URLs, server.URL)
	}
	return options
}
