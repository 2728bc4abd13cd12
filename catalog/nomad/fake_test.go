package nomad

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog"
)

// latency makes requests overlap.
const latency = time.Millisecond

// fakeNomad answers the endpoints that the source reads. Its lock guards all of its fields.
type fakeNomad struct {
	mu                  sync.Mutex
	index, serviceIndex uint64
	nodes               map[string]wireNode
	allocations         map[string]wireAllocation
	registrations       map[catalog.ServiceName][]wireRegistration
	namespaces          []wireNamespace
	// jobs has those that differ from a running one with a group g, and nil for one that is purged.
	jobs map[string]*wireJob
	// checks has the status of each allocation's one check.
	checks map[string]string

	// failing has a status for the paths that start with each key.
	failing map[string]int
	// silentClients are the nodes that never answer for their checks.
	silentClients map[string]bool
	// hidden is a namespace that the token may not see.
	hidden string
	// commitDelay is how long after its event a change can be read.
	commitDelay time.Duration
	// skipEvents drops events with no sign of it, as Nomad's buffer does.
	skipEvents     bool
	skipHeartbeats bool
	streams        map[chan []byte]bool
	requests       []string
	lastToken      string
}

func newFake() *fakeNomad {
	return &fakeNomad{
		index:         10,
		serviceIndex:  1,
		nodes:         map[string]wireNode{"n1": {ID: "n1", Name: "node1", Status: "ready", HTTPAddr: "10.0.0.1:4646", Meta: map[string]string{"rack": "r7"}}},
		allocations:   map[string]wireAllocation{},
		registrations: map[catalog.ServiceName][]wireRegistration{},
		jobs:          map[string]*wireJob{},
		checks:        map[string]string{},
		failing:       map[string]int{},
		silentClients: map[string]bool{},
		streams:       map[chan []byte]bool{},
	}
}

func (n *fakeNomad) edit(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// commit publishes an event, and then makes its change. Every event is typed PlanResult, as even
// a removal may be.
func (n *fakeNomad) commit(topic string, payload any, change func(index uint64)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.index++
	if !n.skipEvents && len(n.streams) > 0 {
		frame, _ := json.Marshal(map[string]any{"Index": n.index, "Events": []any{map[string]any{"Topic": topic, "Type": "PlanResult", "Payload": map[string]any{topic: payload}}}})
		for stream := range n.streams {
			stream <- frame
		}
	}
	if index := n.index; n.commitDelay > 0 {
		time.AfterFunc(n.commitDelay, func() { n.edit(func() { change(index) }) })
	} else {
		change(index)
	}
}

func (n *fakeNomad) putNode(node wireNode) {
	n.edit(func() { node.ModifyIndex = n.index + 1 })
	n.commit("Node", node, func(uint64) { n.nodes[node.ID] = node })
}

func (n *fakeNomad) putAllocation(a wireAllocation) {
	n.commit("Allocation", a, func(index uint64) {
		a.ModifyIndex = index
		n.allocations[a.ID] = a
	})
}

func (n *fakeNomad) register(r wireRegistration) { n.replace(r, r) }

func (n *fakeNomad) deregister(r wireRegistration) { n.replace(r) }

func (n *fakeNomad) replace(old wireRegistration, with ...wireRegistration) {
	n.commit("Service", old, func(index uint64) {
		others := slices.DeleteFunc(n.registrations[old.name()], func(r wireRegistration) bool { return r.ID == old.ID })
		if n.registrations[old.name()], n.serviceIndex = append(others, with...), index; len(others)+len(with) == 0 {
			delete(n.registrations, old.name())
		}
	})
}

// run places and registers each allocation.
func (n *fakeNomad) run(all ...wireAllocation) {
	for _, a := range all {
		n.putAllocation(a)
		n.edit(func() { n.checks[a.ID] = "success" })
		n.register(registrationOf(a))
	}
}

func (n *fakeNomad) closeStreams() {
	for stream := range n.streams {
		close(stream)
	}
	clear(n.streams)
}

// takeRequests returns the paths with this prefix that were asked for since the last call.
func (n *fakeNomad) takeRequests(prefix string) (paths []string) {
	n.edit(func() { paths, n.requests = n.requests, nil })
	return slices.DeleteFunc(paths, func(path string) bool { return !strings.HasPrefix(path, prefix) })
}

func (n *fakeNomad) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, status := strings.TrimPrefix(r.URL.Path, "/v1/"), 0
	n.edit(func() {
		n.requests, n.lastToken = append(n.requests, path), r.Header.Get("X-Nomad-Token")
		for prefix, code := range n.failing {
			if strings.HasPrefix(path, prefix) {
				status = code
			}
		}
	})
	if status != 0 {
		http.Error(w, "refused by the test", status)
		return
	}
	if path == "event/stream" {
		n.stream(w, r)
		return
	}
	after, _ := strconv.ParseUint(r.FormValue("index"), 10, 64)
	wait, _ := time.ParseDuration(r.FormValue("wait"))
	for deadline := time.Now().Add(wait); r.Context().Err() == nil; {
		time.Sleep(latency)
		var a answer
		n.edit(func() { a = n.answer(path, r) })
		switch {
		case a.never:
			<-r.Context().Done()
		case a.index <= after && time.Now().Before(deadline):
		case a.status != 0:
			http.Error(w, a.body.(string), a.status)
			return
		default:
			w.Header().Set("X-Nomad-Index", fmt.Sprint(a.index))
			w.Header().Set("X-Nomad-LastContact", "0")
			w.Header().Set("X-Nomad-NextToken", a.next)
			_ = json.NewEncoder(w).Encode(a.body)
			return
		}
	}
}

func (n *fakeNomad) stream(w http.ResponseWriter, r *http.Request) {
	frames := make(chan []byte, 1000)
	n.edit(func() { n.streams[frames] = true })
	defer n.edit(func() { delete(n.streams, frames) })
	for frame, open := []byte("{}"), true; open; {
		_, _ = w.Write(frame)
		_ = http.NewResponseController(w).Flush()
		select {
		case frame, open = <-frames:
		case <-time.After(30 * time.Second):
			n.edit(func() {
				if frame = []byte("{}"); n.skipHeartbeats {
					frame = nil
				}
			})
		case <-r.Context().Done():
			return
		}
	}
}

type answer struct {
	body   any
	index  uint64
	next   string
	status int
	never  bool
}

func (n *fakeNomad) answer(path string, r *http.Request) answer {
	kind, id, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(path, "client/"), "/checks"), "/")
	scope := r.FormValue("namespace")
	visible := func(namespace string) bool { return namespace != n.hidden && (scope == "*" || scope == namespace) }
	a, node := n.allocations[id], n.nodes[id]
	switch {
	case scope != "" && scope == n.hidden:
		return answer{status: http.StatusForbidden, body: "Permission denied"}
	case kind == "node" && node.ID == "", kind == "allocation" && a.ID == "":
		return answer{status: http.StatusNotFound, body: kind + " not found"}
	case strings.HasSuffix(path, "/checks"):
		result := wireCheckResult{Service: registrationOf(a).ServiceName, Check: "ready", Status: n.checks[id]}
		return answer{body: map[string]wireCheckResult{"id": result}, never: n.silentClients[a.NodeID]}
	case kind == "job":
		job, set := n.jobs[id]
		if set && job == nil {
			return answer{status: http.StatusNotFound, body: "job not found"}
		}
		return answer{body: cmp.Or(job, &wireJob{TaskGroups: []wireGroup{{Name: "g", Count: 1}}}), index: n.index}
	case kind == "namespaces":
		return answer{body: n.namespaces, index: n.index}
	case kind == "node":
		return answer{body: node, index: node.ModifyIndex}
	case kind == "allocation":
		return answer{body: a, index: a.ModifyIndex}
	case kind == "nodes":
		return page(r, slices.SortedFunc(maps.Values(n.nodes), func(a, b wireNode) int { return strings.Compare(a.ID, b.ID) }), n.index,
			func(node wireNode) string { return node.ID })
	case kind == "service":
		all := slices.Values(n.registrations[catalog.ServiceName{Namespace: scope, Name: id}])
		return page(r, slices.SortedFunc(all, func(a, b wireRegistration) int { return strings.Compare(a.ID, b.ID) }), n.serviceIndex,
			func(each wireRegistration) string { return each.Namespace + "." + each.ID })
	case kind == "allocations":
		var stubs []wireAllocation
		for _, id := range slices.Sorted(maps.Keys(n.allocations)) {
			if stub := n.allocations[id]; visible(stub.Namespace) {
				stub.Job, stub.NetworkStatus.Address = nil, ""
				stubs = append(stubs, stub)
			}
		}
		slices.SortStableFunc(stubs, func(a, b wireAllocation) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
		return page(r, stubs, n.index, func(a wireAllocation) string { return fmt.Sprint(a.CreateIndex, ".", a.ID) })
	}
	var names []wireNamespaceServices
	for name := range n.registrations {
		if visible(name.Namespace) {
			names = append(names, wireNamespaceServices{name.Namespace, []struct{ ServiceName string }{{name.Name}}})
		}
	}
	return answer{body: names, index: n.serviceIndex}
}

// page compares tokens as text, as Nomad does up to 1.10.1.
func page[T any](r *http.Request, all []T, index uint64, tokenOf func(T) string) answer {
	from := slices.IndexFunc(all, func(item T) bool { return tokenOf(item) >= r.FormValue("next_token") })
	if from < 0 {
		from = len(all)
	}
	if size, _ := strconv.Atoi(r.FormValue("per_page")); size > 0 && from+size < len(all) {
		return answer{body: all[from : from+size], index: index, next: tokenOf(all[from+size])}
	}
	return answer{body: all[from:], index: index}
}

// running is an allocation of a job whose group has one service, of the job's name.
func running(id, job string, changes ...func(*wireAllocation)) wireAllocation {
	name := catalog.ParseServiceName(job, "")
	a := wireAllocation{
		ID: id, Name: name.Name + ".g[3]", Namespace: name.Namespace, EvalID: job, NodeID: "n1", NodeName: "node1", JobID: name.Name, TaskGroup: "g",
		DesiredStatus: desiredRun, ClientStatus: statusRunning,
		TaskStates: map[string]wireTaskState{"app": {State: statusRunning}, "proxy": {State: statusRunning}},
		Job: &wireJob{Name: name.Name, TaskGroups: []wireGroup{{
			Name:     "g",
			Services: []wireService{{Name: name.Name, Provider: "nomad", PortLabel: "http"}},
			Tasks:    []wireTask{{Name: "app"}, {Name: "proxy", Lifecycle: &struct{ Hook string }{"prestart"}}},
		}}},
	}
	a.AllocatedResources.Shared.Ports = []api.PortMapping{{Label: "http", HostIP: "10.0.0.1", Value: 21000, To: 8080}}
	for _, change := range changes {
		change(&a)
	}
	return a
}

func serviceOf(a *wireAllocation) *wireService { return &a.Job.TaskGroups[0].Services[0] }

func checked(a *wireAllocation) {
	serviceOf(a).Checks = []wireCheck{{Name: "ready", Interval: 10 * time.Second}}
}

func registrationOf(a wireAllocation) wireRegistration {
	return wireRegistration{
		ID: "_nomad-task-" + a.ID + "-group-g-" + a.JobID + "-" + serviceOf(&a).PortLabel, ServiceName: a.JobID, Namespace: a.Namespace,
		NodeID: a.NodeID, AllocID: a.ID, Tags: serviceOf(&a).Tags, Address: "10.0.0.1", Port: 21000,
	}
}
