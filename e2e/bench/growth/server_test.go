package growth

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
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
	// Profiled has a profile begin with the process.
	Profiled bool
}

type server struct {
	plan
	*rig.Process
}

func startServer(tb testing.TB, s source) server {
	tb.Helper()
	p := plan{s, rig.Local(rig.FreePort(tb)), rig.Local(rig.FreePort(tb)), rig.Local(rig.FreePort(tb)), *profiles != ""}
	encoded, err := json.Marshal(p)
	rig.Check(tb, err)
	return server{p, rig.Command{Path: os.Args[0]}.With(planVariable + "=" + string(encoded)).Start(tb)}
}

func (s server) order(tb testing.TB, path string) (answer string) {
	tb.Helper()
	return rig.Request{To: s.ControlAddr, Path: path}.Expect(tb, http.StatusOK).Body
}

// endPhase saves the profile of what the server has done since the last phase, if it keeps one.
func (s server) endPhase(tb testing.TB, name string) {
	tb.Helper()
	if s.Profiled {
		file := fmt.Sprintf("%s-%dx%dx%d.prof", name, s.Source.Services, s.Source.Instances, s.Source.Routes)
		rig.Rewrite(tb, filepath.Join(*profiles, file), s.order(tb, "/profile"))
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
	if err := startControls(ctx, p); err != nil {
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

func startControls(ctx context.Context, p plan) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.ControlAddr)
	if err != nil {
		return err
	}
	var profile bytes.Buffer
	mux := http.NewServeMux()
	mux.HandleFunc("/settle", func(http.ResponseWriter, *http.Request) { debug.FreeOSMemory() })
	mux.HandleFunc("/profile", func(w http.ResponseWriter, _ *http.Request) {
		pprof.StopCPUProfile()
		_, _ = profile.WriteTo(w)
		if err := pprof.StartCPUProfile(&profile); err != nil {
			log.Fatal(err)
		}
	})
	go func() { log.Fatal((&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener)) }()
	if !p.Profiled {
		return nil
	}
	return pprof.StartCPUProfile(&profile)
}
