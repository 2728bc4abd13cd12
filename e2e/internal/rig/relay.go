package rig

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Relay passes TCP connections on to another address, and counts them.
type Relay struct {
	Addr string
	// Down makes it close each new connection at once.
	Down atomic.Bool

	mu         sync.Mutex
	open, peak int
}

// StartRelay starts a relay to the target.
func StartRelay(tb testing.TB, target string) *Relay {
	tb.Helper()
	return StartRelayAt(tb, Local(FreePort(tb)), target)
}

// StartRelayAt starts a relay that listens on the given address.
func StartRelayAt(tb testing.TB, address, target string) *Relay {
	tb.Helper()
	r := &Relay{Addr: address}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", r.Addr)
	Check(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(client, target)
		}
	}()
	return r
}

// Peak is the most connections that were open at once.
func (r *Relay) Peak() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

func (r *Relay) count(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open += change
	r.peak = max(r.peak, r.open)
}

func (r *Relay) pass(client net.Conn, target string) {
	r.count(1)
	defer r.count(-1)
	defer func() { _ = client.Close() }()
	if r.Down.Load() {
		return
	}
	server, err := dial(target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
