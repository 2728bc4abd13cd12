package consul

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

const (
	namesFeed  = "catalog/services"
	checksFeed = "health/state/any"
	nodesFeed  = "catalog/nodes"
)

// fakeConsul answers as Consul does: each feed has an index of its own, and none says what changed.
type fakeConsul struct {
	*httptest.Server

	mu sync.Mutex
	// changed is closed and replaced whenever anything happens.
	changed chan struct{}
	index   uint64
	indexOf map[string]uint64
	nodes   map[string]wireNode
	entries map[string]wireEntry
	// failing has a status for each path prefix, and held keeps a feed from answering.
	failing map[string]int
	held    map[string]bool
	// blindToken lacks node:read.
	blindToken string
	// blocked is the index on which each feed waits now.
	blocked     map[string]uint64
	requests    map[string]int
	lastToken   string
	connections int
}

func newUnstartedFake(t *testing.T) *fakeConsul {
	t.Helper()
	f := &fakeConsul{
		changed: make(chan struct{}), index: 100, blindToken: "blind",
		indexOf: map[string]uint64{namesFeed: 100, checksFeed: 100, nodesFeed: 100},
		nodes:   map[string]wireNode{"server": {Node: "server"}}, entries: map[string]wireEntry{},
		failing: map[string]int{}, held: map[string]bool{}, blocked: map[string]uint64{}, requests: map[string]int{},
	}
	f.Server = httptest.NewUnstartedServer(f)
	f.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.edit(func() { f.connections++ })
		}
	}
	f.Config.ErrorLog = log.New(t.Output(), "", 0)
	t.Cleanup(f.Close)
	return f
}

func newFake(t *testing.T) *fakeConsul {
	t.Helper()
	f := newUnstartedFake(t)
	f.Start()
	return f
}

// edit makes a change in one step, and moves the index of the given feeds.
func (f *fakeConsul) edit(change func(), feeds ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.index++
	change()
	for _, feed := range feeds {
		f.indexOf[feed] = f.index
	}
	f.wake()
}

func (f *fakeConsul) wake() {
	close(f.changed)
	f.changed = make(chan struct{})
}

// register adds or replaces the instance of a service on a node. An empty status means no check.
func (f *fakeConsul) register(name, node string, port int, status string) {
	f.edit(func() {
		if _, known := f.nodes[node]; !known {
			f.nodes[node], f.indexOf[nodesFeed] = wireNode{Node: node, ModifyIndex: f.index}, f.index
		}
		entry := wireEntry{Node: wireNode{Node: node}, Service: f.entries[name+"@"+node].Service}
		if entry.Service.Port != port {
			entry.Service, f.indexOf[namesFeed] = wireService{ID: name, Service: name, Port: port, ModifyIndex: f.index}, f.index
		}
		if status != "" {
			entry.Checks, f.indexOf[checksFeed] = []wireCheck{{Node: node, CheckID: name, Status: status, ServiceID: name, ServiceName: name}}, f.index
		}
		f.entries[name+"@"+node] = entry
	})
}

// await returns once the condition holds, or false if done comes first. The caller holds mu.
func (f *fakeConsul) await(done <-chan struct{}, condition func() bool) bool {
	for !condition() {
		changed := f.changed
		f.mu.Unlock()
		select {
		case <-changed:
			f.mu.Lock()
		case <-done:
			f.mu.Lock()
			return false
		}
	}
	return true
}

func (f *fakeConsul) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	path, token := strings.TrimPrefix(r.URL.Path, "/v1/"), r.Header.Get("X-Consul-Token")
	since, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64)
	f.requests[path]++
	f.lastToken = token
	f.wake()
	if since > 0 {
		f.blocked[path] = since
		defer delete(f.blocked, path)
		// A lower index ends the wait too, in place of the timeout that would end it in Consul.
		if !f.await(r.Context().Done(), func() bool { return !f.held[path] && f.indexOf[path] != since || f.status(path) != 0 }) {
			return
		}
	}
	if status := f.status(path); status != 0 {
		w.Header().Set("X-Consul-Index", "1")
		http.Error(w, "refused by the test", status)
		return
	}
	w.Header().Set("X-Consul-Index", fmt.Sprint(f.indexOf[path]))
	_, _ = w.Write(f.answer(path, token == f.blindToken))
}

func (f *fakeConsul) status(path string) int {
	for prefix, status := range f.failing {
		if strings.HasPrefix(path, prefix) {
			return status
		}
	}
	return 0
}

func (f *fakeConsul) answer(path string, blind bool) []byte {
	names := map[string][]string{}
	var checks []wireCheck
	var instances []wireEntry
	var onNode struct{ Services []wireService }
	for _, entry := range f.entries {
		names[entry.Service.Service] = entry.Service.Tags
		if blind {
			continue
		}
		entry.Node = f.nodes[entry.Node.Node]
		checks = append(checks, entry.Checks...)
		if name, ok := strings.CutPrefix(path, "health/service/"); ok && strings.EqualFold(name, entry.Service.Service) {
			instances = append(instances, entry)
		} else if strings.TrimPrefix(path, "catalog/node-services/") == entry.Node.Node {
			onNode.Services = append(onNode.Services, entry.Service)
		}
	}
	switch {
	case path == namesFeed:
		return encode(names)
	case path == checksFeed:
		return encode(checks)
	case path == nodesFeed && !blind:
		return encode(slices.Collect(maps.Values(f.nodes)))
	case strings.HasPrefix(path, "catalog/node-services/"):
		return encode(onNode)
	}
	return encode(instances)
}

func encode[T any](body T) []byte {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return data
}
