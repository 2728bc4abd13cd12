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

// fakeConsul answers as Consul does: each query has an index of its own, and none says what changed.
type fakeConsul struct {
	*httptest.Server

	mu sync.Mutex
	// changed is closed and replaced whenever anything happens.
	changed chan struct{}
	index   uint64
	indexOf map[string]uint64
	nodes   map[string]wireNode
	entries map[string]wireEntry
	// failing has a status for each path prefix, and held keeps a query from answering.
	failing map[string]int
	held    map[string]bool
	// blindToken lacks node:read.
	blindToken string
	// serviceIndex is that of each name's health endpoint.
	serviceIndex map[string]uint64
	// hidden are the services and nodes that the token may not read. Only later versions say that
	// they filter, and only an agent whose cache is fresh admits it when asked.
	hidden                     nameSet
	saysFiltered, admitsHiding bool
	// blocked is the index on which each query waits now.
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
		serviceIndex: map[string]uint64{}, hidden: nameSet{},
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

// edit makes a change in one step, and moves the index of the given queries.
func (f *fakeConsul) edit(change func(), queries ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.index++
	change()
	for _, path := range queries {
		f.indexOf[path] = f.index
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
		f.entries[name+"@"+node], f.serviceIndex[name] = entry, f.index
	})
}

// deregister removes each NAME@NODE in one step.
func (f *fakeConsul) deregister(instances ...string) {
	f.edit(func() {
		for _, key := range instances {
			f.serviceIndex[f.entries[key].Service.Service] = f.index
			delete(f.entries, key)
		}
	}, namesFeed, checksFeed)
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
	if path == "internal/acl/authorize" {
		f.authorize(w, r)
		return
	}
	body, filtered := f.answer(path, token == f.blindToken)
	w.Header().Set("X-Consul-Index", fmt.Sprint(max(f.indexOf[path], f.serviceIndex[strings.TrimPrefix(path, "health/service/")])))
	w.Header().Set("X-Consul-LastContact", "0")
	w.Header().Set("X-Consul-Results-Filtered-By-ACLs", fmt.Sprint(filtered && f.saysFiltered))
	_, _ = w.Write(body)
}

func (f *fakeConsul) authorize(w http.ResponseWriter, r *http.Request) {
	var rights []wireRight
	_ = json.NewDecoder(r.Body).Decode(&rights)
	for i := range rights {
		rights[i].Allow = !f.admitsHiding || !f.hidden[rights[i].Segment]
	}
	_, _ = w.Write(encode(rights))
}

func (f *fakeConsul) status(path string) int {
	for prefix, status := range f.failing {
		if strings.HasPrefix(path, prefix) {
			return status
		}
	}
	return 0
}

func (f *fakeConsul) answer(path string, blind bool) (body []byte, filtered bool) {
	names := map[string][]string{}
	var checks []wireCheck
	var instances []wireEntry
	var onNode struct {
		Node     *wireNode
		Services []wireService
	}
	for _, entry := range f.entries {
		name, ok := strings.CutPrefix(path, "health/service/")
		asked := ok && strings.EqualFold(name, entry.Service.Service)
		if !f.hidden[entry.Service.Service] {
			names[entry.Service.Service] = entry.Service.Tags
		}
		if blind || f.hidden[entry.Service.Service] || f.hidden[entry.Node.Node] {
			filtered = filtered || asked
			continue
		}
		entry.Node = f.nodes[entry.Node.Node]
		checks = append(checks, entry.Checks...)
		if asked {
			instances = append(instances, entry)
		} else if strings.TrimPrefix(path, "catalog/node-services/") == entry.Node.Node {
			onNode.Services = append(onNode.Services, entry.Service)
		}
	}
	switch {
	case path == namesFeed:
		return encode(names), false
	case path == checksFeed:
		return encode(checks), false
	case path == nodesFeed && !blind:
		nodes := slices.DeleteFunc(slices.Collect(maps.Values(f.nodes)), func(node wireNode) bool { return f.hidden[node.Node] })
		return encode(nodes), len(nodes) < len(f.nodes)
	case strings.HasPrefix(path, "catalog/node-services/"):
		if node, listed := f.nodes[strings.TrimPrefix(path, "catalog/node-services/")]; listed && !f.hidden[node.Node] {
			onNode.Node = &node
		}
		return encode(onNode), false
	}
	return encode(instances), filtered
}

func encode[T any](body T) []byte {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return data
}
