package parity

import (
	"cmp"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// recorder passes Muster's requests on to the agents, and notes what they ask.
type recorder struct {
	agents    map[datacenter]agent
	addresses map[datacenter]string

	mu    sync.Mutex
	asked map[question]bool
}

func startRecorder(t *testing.T, agents map[datacenter]agent) *recorder {
	t.Helper()
	r := &recorder{agents: agents, addresses: map[datacenter]string{}, asked: map[question]bool{}}
	for dc, consul := range agents {
		relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.Addr})
		relay.ErrorLog = log.New(io.Discard, "", 0)
		r.addresses[dc] = serve(t, func(w http.ResponseWriter, request *http.Request) {
			r.note(questionsOf(dc, request)...)
			relay.ServeHTTP(w, request)
		})
	}
	return r
}

// serve runs a handler until the test ends, and returns its address.
func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // It ends when it is closed.
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func (r *recorder) note(questions ...question) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range questions {
		r.asked[q] = true
	}
}

// noteUsual adds the documented ways to read a catalog, so that a recording outlasts a change of how Muster reads it.
func (r *recorder) noteUsual(t *testing.T, w *World) {
	t.Helper()
	for dc, consul := range r.agents {
		for _, path := range []string{"catalog/datacenters", "catalog/nodes", "catalog/services", "health/state/any", "agent/self", "agent/checks", rootsPath} {
			r.note(get(dc, path, ""))
		}
		r.note(get(dc, "catalog/node-services/", rig.AgentNode))
		services, _, err := consul.API.Catalog().Services(nil)
		rig.Check(t, err)
		for name := range services {
			r.note(get(dc, "health/service/", name), get(dc, "health/connect/", name))
		}
		for _, entry := range w.entries {
			r.note(get(dc, "config/", field[string](entry, "Kind")))
		}
	}
}

// finish asks every question once more. The mesh has settled, so the answers are of one moment.
func (r *recorder) finish(t *testing.T, w *World, settled outcomes) recording {
	t.Helper()
	r.noteUsual(t, w)
	self, err := r.agents[primary].API.Agent().Self()
	rig.Check(t, err)
	result := recording{Consul: field[string](self["Config"], "Version"), Input: w.digest(t), Outcomes: settled}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range slices.Sorted(maps.Keys(r.asked)) {
		if strings.HasPrefix(q.path(), leafPath) {
			continue
		}
		response := r.ask(t, w, q)
		index, _ := strconv.ParseUint(response.Header.Get("X-Consul-Index"), 10, 64) // Some answers have none.
		result.Index, result.DefaultPolicy = max(result.Index, index), cmp.Or(result.DefaultPolicy, response.Header.Get(policyHeader))
		body := trim(t, q, response)
		i := slices.IndexFunc(result.Answers, func(a answer) bool { return a.Status == response.Status && string(a.Body) == body })
		if i < 0 {
			i, result.Answers = len(result.Answers), append(result.Answers, answer{Status: response.Status, Body: json.RawMessage(body)})
		}
		result.Answers[i].To = append(result.Answers[i].To, q)
	}
	return result
}

func (r *recorder) ask(t *testing.T, w *World, q question) rig.Response {
	t.Helper()
	dc, method, target, body := q.parts()
	request := rig.Request{Method: method, Path: "/v1/" + target, Body: []byte(body), Header: http.Header{}}
	if consul, exists := r.agents[dc]; exists {
		request.To = consul.Addr
	} else {
		request.To, request.Path = r.agents[primary].Addr, "/v1/"+q.path()+"?dc="+string(dc)
	}
	if w.c.ACL {
		request.Header.Set("X-Consul-Token", rig.RootToken)
	}
	response, err := request.Try()
	rig.Check(t, err)
	return response
}

// trim returns the body to record. It leaves out the roots, which a replay replaces, and most of the agent's description of itself.
func trim(t *testing.T, q question, response rig.Response) string {
	t.Helper()
	switch {
	case response.Status != http.StatusOK:
		return encode(t, response.Body, "")
	case q.path() == rootsPath:
		return encode(t, api.CARootList{TrustDomain: rig.Decode[api.CARootList](t, response.Body).TrustDomain}, "")
	case q.path() == "agent/self":
		return encode(t, rig.Decode[struct {
			Config      struct{ Datacenter, PrimaryDatacenter, NodeName, Version string }
			DebugConfig struct{ DefaultIntentionPolicy string }
			XDS         json.RawMessage `json:"xDS"`
		}](t, response.Body), "")
	}
	return encode(t, json.RawMessage(response.Body), "")
}
