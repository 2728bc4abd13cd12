package docker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// secret is in the environment, the command and the check's output of every fake container.
const secret = "hunter2"

// object is a JSON object. The fakes do not use the source's own types, so that a wrong name in those shows.
type object = map[string]any

// container is a container of a fakeEngine. Lists have spaces between their items.
type container struct {
	name string
	// labels are KEY=VALUE, networks are NAME=IP, and ports are PORT/PROTOCOL with a ">IP:PORT" for each binding.
	labels, networks, ports string
	// exposed is a PORT/PROTOCOL that only the container's configuration has.
	exposed string
	// state defaults to running.
	state, health, mode, stopSignal string
	stopTimeout                     *int
	created, started                time.Time
}

func (c container) id() string { return "0123456789ab" + c.name }

func (c container) summary() object {
	labels := object{}
	for label := range strings.FieldsSeq(c.labels) {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	return object{"Id": c.id(), "Names": []string{"/linker/alias", "/" + c.name}, "State": cmp.Or(c.state, "running"), "Labels": labels, "Command": secret}
}

func (c container) details() object {
	networks, ports := object{}, object{}
	for network := range strings.FieldsSeq(c.networks) {
		name, ip, _ := strings.Cut(network, "=")
		networks[name] = object{"NetworkID": "id-of-" + name, "IPAddress": "", "GlobalIPv6Address": ip}
		if dot := strings.LastIndex(ip, "."); dot > 0 {
			networks[name] = object{"NetworkID": "id-of-" + name, "IPAddress": ip, "Gateway": ip[:dot] + ".1", "GlobalIPv6Address": "fd00::99"}
		}
	}
	for port := range strings.FieldsSeq(c.ports) {
		var bindings []object
		parts := strings.Split(port, ">")
		for _, binding := range parts[1:] {
			colon := strings.LastIndex(binding, ":")
			bindings = append(bindings, object{"HostIp": binding[:colon], "HostPort": binding[colon+1:]})
		}
		ports[parts[0]] = bindings
	}
	state := object{"Status": cmp.Or(c.state, "running"), "StartedAt": c.started}
	if c.health != "" {
		state["Health"] = object{"Status": c.health, "Log": []object{{"Output": secret}}}
	}
	return object{
		"Id": c.id(), "Name": "/" + c.name, "Created": c.created, "State": state, "Args": []string{secret},
		"Config": object{"Labels": c.summary()["Labels"], "Env": []string{"PASSWORD=" + secret}, "StopSignal": c.stopSignal, "StopTimeout": c.stopTimeout,
			"ExposedPorts": object{c.exposed: object{}}},
		"HostConfig":      object{"NetworkMode": cmp.Or(c.mode, "default")},
		"NetworkSettings": object{"Networks": networks, "Ports": ports},
	}
}

// fakeEngine answers as an engine that takes only one API version.
type fakeEngine struct {
	mu         sync.Mutex
	version    string
	containers []container
	// faults answer in place of the engine, by the request's path without its version.
	faults  map[string]http.HandlerFunc
	streams map[chan string]bool
	// requests has the method and the path of each.
	requests []string
}

var fakeNetworks = []object{
	{"Name": "bridge", "Driver": "bridge"}, {"Name": "shop_proxy", "Driver": "bridge"},
	{"Name": "front", "Driver": "bridge", "IPAM": object{"Config": []object{{"Subnet": "172.19.0.0/16", "Gateway": "172.19.0.1"}}}},
	{"Name": "back", "Driver": "bridge", "Internal": true}, {"Name": "lan", "Driver": "macvlan"}, {"Name": "mesh", "Driver": "overlay"},
}

func newFakeEngine(containers ...container) *fakeEngine {
	return &fakeEngine{version: "1.41", containers: containers, faults: map[string]http.HandlerFunc{}, streams: map[chan string]bool{}}
}

func (f *fakeEngine) edit(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// put adds or replaces a container, with no event.
func (f *fakeEngine) put(c container) {
	f.remove(c)
	f.edit(func() { f.containers = append(f.containers, c) })
}

func (f *fakeEngine) remove(c container) {
	f.edit(func() {
		f.containers = slices.DeleteFunc(slices.Clone(f.containers), func(other container) bool { return other.name == c.name })
	})
}

// change puts a container, and sends its event.
func (f *fakeEngine) change(c container, action string) {
	f.put(c)
	f.send("container", action, c.id(), nil)
}

func (f *fakeEngine) kill(c container, signal string) {
	f.send("container", "kill", c.id(), object{"signal": signal})
}

func (f *fakeEngine) send(kind, action, id string, attributes object) {
	line, _ := json.Marshal(object{"Type": kind, "Action": action, "Actor": object{"ID": id, "Attributes": attributes}, "timeNano": time.Now().UnixNano()})
	f.sendLine(string(line))
}

// sendLine writes to every stream. An empty line ends them.
func (f *fakeEngine) sendLine(line string) {
	f.edit(func() {
		for stream := range f.streams {
			stream <- line
		}
	})
}

func (f *fakeEngine) setFault(path string, fault http.HandlerFunc) {
	f.edit(func() { f.faults[path] = fault })
}

func (f *fakeEngine) takeRequests() (requests []string) {
	f.edit(func() { requests, f.requests = f.requests, nil })
	return requests
}

func (f *fakeEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	path, versioned := strings.CutPrefix(r.URL.Path, "/v"+f.version)
	f.requests = append(f.requests, r.Method+" "+path)
	fault, containers, version := f.faults[path], f.containers, f.version
	f.mu.Unlock()
	answer := func(status int, value any) {
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(value)
	}
	i := slices.IndexFunc(containers, func(c container) bool { return path == "/containers/"+c.id()+"/json" })
	switch {
	case fault != nil:
		fault(w, r)
	case path == "/_ping":
		w.Header().Set("Api-Version", version)
	case !versioned:
		answer(http.StatusBadRequest, object{"message": "the client's version is not " + version})
	case path == "/events":
		f.serveEvents(w, r)
	case path == "/networks":
		answer(http.StatusOK, fakeNetworks)
	case path == "/containers/json":
		summaries := []object{}
		for _, c := range containers {
			summaries = append(summaries, c.summary())
		}
		answer(http.StatusOK, summaries)
	case i >= 0:
		answer(http.StatusOK, containers[i].details())
	default:
		answer(http.StatusNotFound, object{"message": "no such container"})
	}
}

func (f *fakeEngine) serveEvents(w http.ResponseWriter, r *http.Request) {
	stream := make(chan string, 64)
	f.edit(func() { f.streams[stream] = true })
	defer f.edit(func() { delete(f.streams, stream) })
	for http.NewResponseController(w).Flush() == nil {
		select {
		case line := <-stream:
			if line == "" {
				return
			}
			_, _ = fmt.Fprintln(w, line)
		case <-r.Context().Done():
			return
		}
	}
}
