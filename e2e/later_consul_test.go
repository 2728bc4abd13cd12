package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// laterConsul relays to an agent without ACLs, and lists the configuration entries that the agent is
// too old to take as if it had taken them. Every entry must be written through it.
type laterConsul struct {
	*rig.Consul
	relay string

	mu      sync.Mutex
	version int
	// changed is closed and replaced at each write.
	changed chan struct{}
	// refused has the entries that the agent did not take, by kind and name.
	refused map[string]map[string]json.RawMessage
	// chains has the answers that replace the agent's, by service.
	chains map[string]string
}

func startLaterConsul(t *testing.T) *laterConsul {
	t.Helper()
	return asLaterConsul(t, rig.StartConsul(t, rig.ConsulOptions{}))
}

// asLaterConsul starts the relay for a running agent. Entries are listed whatever the token.
func asLaterConsul(t *testing.T, consul *rig.Consul) *laterConsul {
	t.Helper()
	c := &laterConsul{
		Consul:  consul,
		version: 1, changed: make(chan struct{}), refused: map[string]map[string]json.RawMessage{}, chains: map[string]string{},
	}
	agent := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.Addr})
	agent.ErrorLog = log.New(io.Discard, "", 0)
	mux := http.NewServeMux()
	mux.Handle("/", agent)
	mux.HandleFunc("GET /v1/config/{kind}", c.list)
	mux.HandleFunc("GET /v1/discovery-chain/{name}", func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		chain := c.chains[r.PathValue("name")]
		c.mu.Unlock()
		if chain == "" {
			agent.ServeHTTP(w, r)
			return
		}
		w.Header().Set("X-Consul-Index", "1")
		w.Header().Set("X-Consul-LastContact", "0")
		_, _ = io.WriteString(w, chain)
	})
	server := httptest.NewUnstartedServer(mux)
	rig.Check(t, server.Listener.Close())
	var err error
	server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	server.Start()
	t.Cleanup(server.Close)
	c.relay = server.Listener.Addr().String()
	return c
}

// write gives the agent an entry, or else keeps it here. The mesh entry has no name.
func (c *laterConsul) write(t *testing.T, kind, name, fields string) {
	t.Helper()
	entry := rig.Decode[map[string]any](t, "{"+fields+"}")
	if entry["Kind"] = kind; name != "" {
		entry["Name"] = name
	}
	_, refusal := c.API.Raw().Write("/v1/config", entry, nil, nil)
	if refusal != nil && !strings.Contains(refusal.Error(), "invalid config") {
		t.Fatal(refusal)
	}
	c.edit(func() {
		if delete(c.refused[kind], name); refusal == nil {
			return
		}
		if c.refused[kind] == nil {
			c.refused[kind] = map[string]json.RawMessage{}
		}
		var err error
		c.refused[kind][name], err = json.Marshal(entry)
		rig.Check(t, err)
	})
}

// keep lists an entry without giving it to the agent, which would act on it.
func (c *laterConsul) keep(kind, name, fields string) {
	c.edit(func() {
		if c.refused[kind] == nil {
			c.refused[kind] = map[string]json.RawMessage{}
		}
		c.refused[kind][name] = fmt.Appendf(nil, `{"Kind": %q, "Name": %q, %s}`, kind, name, fields)
	})
}

func (c *laterConsul) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.version, c.changed = c.version+1, make(chan struct{})
}

func (c *laterConsul) list(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	version, changed := c.version, c.changed
	c.mu.Unlock()
	if r.URL.Query().Get("index") == strconv.Itoa(version) {
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var listed []json.RawMessage
	if _, err := c.API.Raw().Query(r.URL.Path, &listed, nil); err != nil && !strings.Contains(err.Error(), "invalid config entry kind") {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	own := c.refused[r.PathValue("kind")]
	listed = slices.DeleteFunc(listed, func(raw json.RawMessage) bool {
		var entry struct{ Name string }
		return json.Unmarshal(raw, &entry) == nil && own[entry.Name] != nil
	})
	w.Header().Set("X-Consul-Index", strconv.Itoa(c.version))
	_ = json.NewEncoder(w).Encode(slices.AppendSeq(listed, maps.Values(own)))
}
