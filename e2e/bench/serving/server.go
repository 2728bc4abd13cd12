package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"time"
)

// serverVariable makes this program a server, which takes orders on its standard input.
const serverVariable = "MUSTER_BENCH_SERVER"

// design names a server.
type design string

const (
	musterDesign  design = "muster"
	floorDesign   design = "floor"
	linearDesign  design = "linear"
	carefulDesign design = "careful"
	fullDesign    design = "full"
)

var designs = []design{musterDesign, floorDesign, linearDesign, carefulDesign, fullDesign}

type server interface {
	serve(context.Context, net.Listener) error
	apply(context.Context, move) error
}

// setup is the first thing that a server is told. It answers with its address.
type setup struct {
	Design      design
	Delta       bool
	Workload    workload
	LibraryFile string
	// Certificate is nil for plain text.
	Certificate *certificate
	// Past is what a restarted Muster finds in its catalog.
	Past []move
}

// order has at most one field set. The answer is a usage.
type order struct {
	Move *move `json:",omitempty"`
	// Collect forces a garbage collection, and returns what is free to the system.
	Collect bool `json:",omitempty"`
	// Skip sets forward the clock by which Muster files reports, and CountRequests asks how many it has of so long a time.
	Skip          time.Duration `json:",omitempty"`
	CountRequests time.Duration `json:",omitempty"`
	// The profiles are paths.
	StartCPUProfile string `json:",omitempty"`
	StopCPUProfile  bool   `json:",omitempty"`
	HeapProfile     string `json:",omitempty"`
}

// usage is in bytes: all that has been allocated, the heap at the last collection, and goroutines' stacks. Requests answers
// CountRequests.
type usage struct{ Allocated, Heap, Stacks, Requests uint64 }

// runServer ends with its input, and so cannot outlive the benchmark.
func runServer(ctx context.Context) error {
	orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var s setup
	if err := orders.Decode(&s); err != nil {
		return err
	}
	server, err := s.build(ctx)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { log.Fatal(server.serve(ctx, listener)) }()
	if err := answers.Encode(listener.Addr().String()); err != nil {
		return err
	}
	used := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for {
		var o order
		if err := orders.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := o.carryOut(ctx, server); err != nil {
			return err
		}
		metrics.Read(used)
		answer := usage{Allocated: used[0].Value.Uint64(), Heap: used[1].Value.Uint64(), Stacks: used[2].Value.Uint64()}
		if muster, isMuster := server.(*musterServer); isMuster && o.CountRequests > 0 {
			answer.Requests = muster.requestsOf(o.CountRequests)
		}
		if err := answers.Encode(answer); err != nil {
			return err
		}
	}
}

func (s setup) build(ctx context.Context) (server, error) {
	var secure *tls.Config
	if s.Certificate != nil {
		var err error
		if secure, err = s.Certificate.forServer(); err != nil {
			return nil, err
		}
	}
	if s.Design == musterDesign {
		return newMuster(ctx, s, secure)
	}
	l, err := loadLibrary(s.LibraryFile)
	if err != nil {
		return nil, err
	}
	if s.Design == floorDesign {
		return newFloor(l, s.Delta, secure), nil
	}
	stock, err := newStock(l)
	if err != nil {
		return nil, err
	}
	switch s.Design {
	case linearDesign:
		return newLinear(ctx, stock)
	case carefulDesign:
		return newCareful(ctx, stock)
	case fullDesign:
		return newFullRebuild(ctx, stock)
	}
	return nil, fmt.Errorf("there is no server %q", s.Design)
}

func (o order) carryOut(ctx context.Context, s server) error {
	switch {
	case o.Move != nil:
		return s.apply(ctx, *o.Move)
	case o.Skip > 0:
		skipped.Add(int64(o.Skip))
	case o.Collect:
		// A sync.Pool is emptied only by the second.
		runtime.GC()
		debug.FreeOSMemory()
	case o.StartCPUProfile != "":
		file, err := os.Create(o.StartCPUProfile)
		if err != nil {
			return err
		}
		return pprof.StartCPUProfile(file)
	case o.StopCPUProfile:
		pprof.StopCPUProfile()
	case o.HeapProfile != "":
		file, err := os.Create(o.HeapProfile)
		if err != nil {
			return err
		}
		return errors.Join(pprof.WriteHeapProfile(file), file.Close())
	}
	return nil
}
