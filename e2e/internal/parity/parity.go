// Package parity holds Muster to Consul's own xDS server. A [Case] is registrations, configuration entries and probes.
//
// With Consul 1.16 or later, [Run] starts real Envoys on Consul's server, on Muster, and on both in two mixed meshes, and
// each probe must have the same outcome in all four. With -parity.record it then saves the outcomes, and the answers of
// Consul's HTTP API, in e2e/testdata/parity. With an older Consul, a server replays those answers to Muster, and the
// probes must have the saved outcomes.
//
// Each case has a network namespace of its own, so it uses fixed addresses. The rig takes the ports from 10990 to 11999.
package parity

import (
	"flag"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

var (
	record = flag.Bool("parity.record", false, "save Consul's answers and the outcomes of each case")
	only   = flag.String("parity.only", "", "run one mesh of each case beside Consul's own: consul, muster, near or far; or else replay")
)

// Case is a mesh that does not change, and what to observe in it.
type Case struct {
	// Services is a YAML list of registrations, as Consul's agent API takes them. Each that has a port and no kind gets a
	// backend that is named by its ID. A sidecar with no check only follows the health of its service.
	Services string
	// Remote is the same for the datacenter dc2, which exists only if this is set.
	Remote string
	// Entries is a YAML list of configuration entries, which are written in order.
	Entries string
	// Variables are the values of ${NAME} in those lists, beside the PEM texts CA, CERT and KEY of [World.Certificates].
	// They may differ from run to run, since a recording has only their names.
	Variables map[string]string
	// CertNames are the DNS names of [World.Certificates].
	CertNames []string
	// NoBackend lists the IDs of the registrations that get no backend.
	NoBackend []string
	// ACL has Consul deny by default. Everything then uses its root token.
	ACL bool

	// Setup runs once, before anything starts.
	Setup func(t *testing.T, w *World)
	// ServerIP is an address from Setup at which the proxies reach their xDS servers, if they cannot reach loopback.
	ServerIP string
	// Flags are added to muster serve.
	Flags []string

	Proxies []Proxy
	Probes  []Probe
	// Problems are texts, each of which the cause of one of Muster's problems must contain.
	Problems []string
	// Notes are texts that muster check must print.
	Notes []string
}

// Proxy is a registration that gets an Envoy.
type Proxy struct {
	ID string
	// Gateway is the kind as consul connect envoy names it, such as mesh. It is empty for a sidecar.
	Gateway string
	// Remote says that it is registered in dc2.
	Remote bool
	// Far puts it on the other server than the rest, in the mixed meshes.
	Far bool
	// OnlyMuster leaves it out where Consul would serve it, for one that Consul's server sends no configuration.
	OnlyMuster bool
	// Wrap changes the command that starts it, as to enter a network namespace. IP is then where its admin port is reached.
	Wrap func(rig.Command) rig.Command
	IP   string
	// Flags are added to muster run.
	Flags []string
	// ReadsCatalog gives muster run the address of Consul, without which it applies no bootstrap keys.
	// Only with it does Consul's bootstrap keep its tags for statistics.
	ReadsCatalog bool
}

// mesh says which proxies Muster serves. Consul serves the others.
type mesh struct {
	name      string
	near, far bool
}

var (
	allConsul = mesh{name: "consul"}
	allMuster = mesh{name: "muster", near: true, far: true}
	mixed     = []mesh{{name: "near", near: true}, {name: "far", far: true}}
)

func (m mesh) onMuster(p Proxy) bool { return p.Far && m.far || !p.Far && m.near }

// Run runs a case as a top-level test, beside the other tests.
func Run(t *testing.T, c Case) {
	t.Helper()
	t.Parallel()
	if !rig.Isolate(t, "parity.") {
		return
	}
	live := *only != "replay" && rig.ConsulAtLeast(t, 1, 16)
	if *record && !live {
		t.Fatal("recording needs CONSUL_BIN to be Consul 1.16 or later")
	}
	w := newWorld(t, c)
	if live {
		t.Run("live", w.compare)
	}
	if *only == "replay" || *only == "" && !t.Failed() {
		t.Run("replay", w.replay)
	}
}

// compare runs the meshes on a real Consul.
func (w *World) compare(t *testing.T) {
	agents := w.startAgents(t)
	var want outcomes
	settled := t.Run(allConsul.name, func(t *testing.T) {
		w.startProxies(t, allConsul, agents, nil)
		want = w.awaitWanted(t)
	})
	if !settled {
		return
	}
	recorder := startRecorder(t, agents)
	for _, m := range append([]mesh{allMuster}, mixed...) {
		if *only != "" && *only != m.name {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			servers := w.startServers(t, recorder.addresses)
			w.startProxies(t, m, agents, servers)
			w.awaitOutcomes(t, m, want, nil)
			w.awaitProblems(t, servers)
			if m == allMuster {
				w.expectNotes(t)
			}
		})
	}
	if *record && *only == "" && !t.Failed() {
		w.save(t, recorder.finish(t, w, want))
	}
}

// replay runs Muster and its proxies on the recording.
func (w *World) replay(t *testing.T) {
	recorded := w.load(t)
	consul := startReplayer(t, w, recorded)
	servers := w.startServers(t, consul.addresses)
	w.startProxies(t, allMuster, nil, servers)
	w.awaitOutcomes(t, allMuster, recorded.Outcomes, consul.lacksAnswers)
	w.awaitProblems(t, servers)
	w.expectNotes(t)
}
