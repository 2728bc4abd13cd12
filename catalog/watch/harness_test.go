package watch

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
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
	stop    context.CancelFunc

	mu           sync.Mutex
	staleSources merged.StaleSources
	// zone has an IP for each name, or "" for one that does not exist. Other lookups time out.
	zone    map[string]string
	lookups int
}

func run(t *testing.T, sources int, test func(h *harness)) {
	t.Helper()
	runWith(t, Options{}, sources, test)
}

func runWith(t *testing.T, options Options, sources int, test func(h *harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &harness{t: t, sinks: make([]catalog.Sink, sources), zone: map[string]string{}}
		for i := range sources {
			options.Sources = append(options.Sources, fakeSource{fmt.Sprint("s", i), func(sink catalog.Sink) { h.sinks[i] = sink }})
		}
		h.start(options)
		test(h)
	})
}

func (h *harness) start(options Options) {
	h.t.Helper()
	w, err := New(options)
	if err != nil {
		h.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(h.t.Context())
	h.Watcher, h.stop, h.changes, h.staleSources, w.lookup = w, stop, make(chan Change, 1000), nil, h.resolve
	go w.Run(ctx, h.receive)
	synctest.Wait()
}

// receive passes on all but the changes that bring only stale sources.
func (h *harness) receive(change Change) {
	staleSources := merged.ContentsOf(change).StaleSources
	changed := staleSources != nil
	if changed {
		h.mu.Lock()
		h.staleSources = *staleSources
		h.mu.Unlock()
	}
	if !changed || len(merged.ContentsOf(change).Services) > 0 || merged.ContentsOf(change).Mesh != nil {
		h.changes <- change
	}
}

// restart leaves the watcher stopped for a time.
func (h *harness) restart(after time.Duration) {
	h.t.Helper()
	h.stop()
	h.pass(after)
	h.start(h.options)
}

func (h *harness) expectStale(want merged.StaleSources) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !maps.Equal(h.staleSources, want) {
		h.t.Errorf("the stale sources are %v, want %v", h.staleSources, want)
	}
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
	for name, service := range merged.ContentsOf(change).Services {
		if service == nil {
			words = append(words, "-"+name.String())
			continue
		}
		var word strings.Builder
		word.WriteString(name.String() + "=")
		for i, endpoint := range service.Endpoints {
			word.WriteString(strings.Repeat(",", min(i, 1)))
			for _, target := range endpoint.Dial {
				word.WriteString(target.Addr().String())
			}
		}
		words = append(words, word.String())
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

// partial reads the form that describe writes, with any hosts for the IPs.
func partial(text string) (update catalog.Update) {
	for word := range strings.FieldsSeq(text) {
		name, hosts, present := strings.Cut(word, "=")
		if !present {
			update.Removed = append(update.Removed, catalog.ServiceName{Name: name[1:]})
			continue
		}
		service := catalog.Service{Name: catalog.ServiceName{Name: name}}
		for host := range strings.SplitSeq(hosts, ",") {
			service.Instances = append(service.Instances, catalog.Instance{ID: name + "-" + host, Address: catalog.Address{Host: host, Port: 80}})
		}
		update.Services = append(update.Services, service)
	}
	return update
}

func complete(text string) catalog.Update {
	update := partial(text)
	update.Complete = true
	return update
}
