package growth

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

const (
	fleet = "edge"
	// planVariable makes this test binary a server.
	planVariable = "MUSTER_BENCH_GROWTH"
)

// plan is what a server is started with.
type plan struct {
	Source               source
	XDSAddr, GatewayAddr string
	// ControlAddr is where it is told to settle, and to profile itself.
	ControlAddr string
}

type server struct {
	plan
	*rig.Process
}

func startServer(tb testing.TB, s source) server {
	tb.Helper()
	p := plan{s, rig.Local(rig.FreePort(tb)), rig.Local(rig.FreePort(tb)), rig.Local(rig.FreePort(tb))}
	encoded, err := json.Marshal(p)
	rig.Check(tb, err)
	return server{p, rig.Command{Path: os.Args[0]}.With(planVariable + "=" + string(encoded)).Start(tb)}
}

func (s server) order(tb testing.TB, path string) {
	tb.Helper()
	rig.Request{To: s.ControlAddr, Path: path}.Expect(tb, http.StatusOK)
}

func (s server) profile(tb testing.TB, file string) (stop func()) {
	tb.Helper()
	s.order(tb, "/profile/start")
	return func() {
		profile := rig.Request{To: s.ControlAddr, Path: "/profile/stop"}.Expect(tb, http.StatusOK).Body
		rig.Rewrite(tb, file, profile)
	}
}

// settledMemory is what is left once the garbage has been collected and returned to the system.
func (s server) settledMemory(tb testing.TB) int64 {
	tb.Helper()
	s.order(tb, "/settle")
	memory, err := s.Measured().Memory()
	rig.Check(tb, err)
	return memory.Now
}

// serve embeds Muster as any program would, and runs until it is killed.
func serve(ctx context.Context, encoded string) error {
	var p plan
	if err := json.Unmarshal([]byte(encoded), &p); err != nil {
		return err
	}
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{p.Source}, Rules: watch.Rules{AllowLoopback: true}})
	if err != nil {
		return err
	}
	listeners := []xds.GatewayListener{{Name: "web", Address: netip.MustParseAddrPort(p.GatewayAddr)}}
	server, err := xds.NewServer(xds.Options{Gateways: []xds.Gateway{{Name: fleet, Default: true, Listeners: listeners}}})
	if err != nil {
		return err
	}
	control := &http.Server{Addr: p.ControlAddr, Handler: controls(), ReadHeaderTimeout: time.Minute}
	go func() { log.Fatal(control.ListenAndServe()) }()
	// A server that is slow to get its catalog would turn the gateway away, so it listens only then.
	applied := make(chan struct{})
	noteApplied := sync.OnceFunc(func() { close(applied) })
	go watcher.Run(ctx, func(change watch.Change) {
		server.Apply(change)
		noteApplied()
	})
	<-applied
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.XDSAddr)
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener)
}

func controls() http.Handler {
	var profile bytes.Buffer
	mux := http.NewServeMux()
	mux.HandleFunc("/settle", func(http.ResponseWriter, *http.Request) { debug.FreeOSMemory() })
	mux.HandleFunc("/profile/start", func(w http.ResponseWriter, _ *http.Request) {
		if err := pprof.StartCPUProfile(&profile); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
	mux.HandleFunc("/profile/stop", func(w http.ResponseWriter, _ *http.Request) {
		pprof.StopCPUProfile()
		_, _ = profile.WriteTo(w)
	})
	return mux
}
