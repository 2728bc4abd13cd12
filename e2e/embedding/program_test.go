package embedding_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// program is a watcher and a server that run until the test ends.
type program struct {
	*xds.Server
	watcher *watch.Watcher
	metrics *prometheus.Registry
	// envoys starts proxies that connect to it.
	envoys *rig.Server
}

func start(t *testing.T, source catalog.Source, rules watch.Rules, options xds.Options) *program {
	t.Helper()
	return startOn(t, listen(t), source, rules, options)
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	return listener
}

func startOn(t *testing.T, listener net.Listener, source catalog.Source, rules watch.Rules, options xds.Options) *program {
	t.Helper()
	var err error
	p := &program{metrics: prometheus.NewRegistry(), envoys: &rig.Server{XDSAddr: listener.Addr().String()}}
	rules.AllowLoopback, options.Metrics = true, p.metrics
	p.watcher, err = watch.New(watch.Options{Sources: []catalog.Source{source}, Rules: rules})
	rig.Check(t, err)
	p.Server, err = xds.NewServer(options)
	rig.Check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { p.watcher.Run(t.Context(), p.Apply) })
	running.Go(func() {
		if err := p.Serve(t.Context(), listener); err != nil {
			t.Error(err)
		}
	})
	<-p.Ready()
	return p
}

func (p *program) setRules(t *testing.T, rules watch.Rules) {
	t.Helper()
	rules.AllowLoopback = true
	rig.Check(t, p.watcher.SetRules(rules))
}

// metric adds up the counters and gauges of one name.
func (p *program) metric(t *testing.T, name string) (sum float64) {
	t.Helper()
	families, err := p.metrics.Gather()
	rig.Check(t, err)
	for _, family := range families {
		if family.GetName() == name {
			for _, m := range family.GetMetric() {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
			return sum
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}

func (p *program) awaitProblem(t *testing.T, cause string) {
	t.Helper()
	rig.Await(t, "a problem with "+cause, func() error {
		if problems := p.Problems(); !slices.ContainsFunc(problems, func(p catalog.Problem) bool { return strings.Contains(p.Cause, cause) }) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
}

// catalogOf is a catalog file with these services.
func catalogOf(t *testing.T, services ...string) catalog.Source {
	t.Helper()
	source, err := file.New(file.Options{Path: rig.WriteFile(t, "catalog.yaml", "services: ["+strings.Join(services, ", ")+"]")})
	rig.Check(t, err)
	return source
}

func service(name string, port int, tags ...string) string {
	quoted := make([]string, len(tags))
	for i, tag := range tags {
		quoted[i] = fmt.Sprintf("%q", tag)
	}
	return fmt.Sprintf("{name: %s, tags: [%s], instances: [{address: 127.0.0.1, port: %d}]}", name, strings.Join(quoted, ", "), port)
}

// newEdge returns a fleet with one listener on a free port, and a request for api.test to it.
func newEdge(t *testing.T) (xds.Gateway, rig.Request) {
	t.Helper()
	address := rig.Local(rig.FreePort(t))
	listeners := []xds.GatewayListener{{Name: "web", Address: netip.MustParseAddrPort(address)}}
	return xds.Gateway{Name: "edge", Default: true, Listeners: listeners}, rig.Request{To: address, Host: "api.test"}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	return []byte(rig.ReadFile(t, path))
}
