package watch

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// fakeSource hands its sink to the test.
type fakeSource struct {
	name    string
	started func(catalog.Sink)
}

func (s fakeSource) Name() string { return s.name }

func (s fakeSource) Watch(ctx context.Context, sink catalog.Sink) {
	s.started(sink)
	<-ctx.Done()
}

// harness is a running watcher on synctest's clock, with sources named s0, s1 and so on.
type harness struct {
	*Watcher
	t       *testing.T
	sinks   []catalog.Sink
	changes chan Change

	mu sync.Mutex
	// zone has an IP for each name, or "" for one that does not exist. Other lookups time out.
	zone    map[string]string
	lookups int
}

func run(t *testing.T, sources int, test func(h *harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &harness{t: t, sinks: make([]catalog.Sink, sources), changes: make(chan Change, 1000), zone: map[string]string{}}
		var options Options
		for i := range sources {
			options.Sources = append(options.Sources, fakeSource{fmt.Sprint("s", i), func(sink catalog.Sink) { h.sinks[i] = sink }})
		}
		h.Watcher = newWatcher(t, options.Sources...)
		h.lookup = h.resolve
		go h.Run(t.Context(), func(change Change) { h.changes <- change })
		synctest.Wait()
		test(h)
	})
}

func newWatcher(t *testing.T, sources ...catalog.Source) *Watcher {
	t.Helper()
	w, err := New(Options{Sources: sources})
	if err != nil {
		t.Fatal(err)
	}
	w.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("10.0.0.53")}, nil
	}
	return w
}

func (h *harness) resolve(ctx context.Context, _, host string) ([]netip.Addr, error) {
	h.mu.Lock()
	ip, known := h.zone[host]
	h.lookups++
	h.mu.Unlock()
	if !known {
		<-ctx.Done()
	}
	if ip == "" {
		return nil, &net.DNSError{IsNotFound: known, IsTimeout: !known}
	}
	return []netip.Addr{netip.MustParseAddr(ip)}, nil
}

func (h *harness) setIP(host, ip string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.zone[host] = ip
}

func (h *harness) lookupCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lookups
}

// pass moves the fake clock on, and lets everything that is due happen.
func (h *harness) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// expect checks what is published within d, one text for each change.
func (h *harness) expect(d time.Duration, want ...string) {
	h.t.Helper()
	h.pass(d)
	var got []string
	for len(h.changes) > 0 {
		got = append(got, describe(<-h.changes))
	}
	if !slices.Equal(got, want) {
		h.t.Fatalf("published %q, want %q", got, want)
	}
}

func (h *harness) expectProblems(want ...string) {
	h.t.Helper()
	if got := h.Problems(); !slices.EqualFunc(got, want, func(p catalog.Problem, text string) bool { return strings.Contains(fmt.Sprint(p), text) }) {
		h.t.Errorf("problems are %v, want %q", got, want)
	}
}

// describe writes NAME=IP for each service, and -NAME for one that is gone.
func describe(change Change) string {
	var words []string
	for name, service := range merged.Changed(change) {
		if service == nil {
			words = append(words, "-"+name.String())
			continue
		}
		var word strings.Builder
		word.WriteString(name.String() + "=")
		for _, target := range service.Endpoints[0].Dial {
			word.WriteString(target.Addr().String())
		}
		words = append(words, word.String())
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

// partial reads the form that describe writes, with any host for the IP.
func partial(text string) (update catalog.Update) {
	for word := range strings.FieldsSeq(text) {
		name, host, present := strings.Cut(word, "=")
		if !present {
			update.Removed = append(update.Removed, catalog.ServiceName{Name: name[1:]})
			continue
		}
		instance := catalog.Instance{ID: name, Address: catalog.Address{Host: host, Port: 80}}
		update.Services = append(update.Services, catalog.Service{Name: catalog.ServiceName{Name: name}, Instances: []catalog.Instance{instance}})
	}
	return update
}

func complete(text string) catalog.Update {
	update := partial(text)
	update.Complete = true
	return update
}
