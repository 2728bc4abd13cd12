package rig

import (
	"context"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
)

// These ports lie below the ephemeral range, so none is taken between being chosen and being bound.
const (
	firstPort = 10000
	portCount = 8000
)

var portsUsed atomic.Uint32

// FreePort returns a port that no other test is given.
func FreePort(tb testing.TB) int {
	tb.Helper()
	// A child that is forked meanwhile would hold the port until it has started its program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for range portCount {
		port := firstPort + (os.Getpid()*997+int(portsUsed.Add(1)))%portCount
		if InNamespace() {
			return port
		}
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", Local(port))
		if err == nil {
			err = listener.Close()
		}
		if err == nil {
			return port
		}
	}
	tb.Fatal("no port is free")
	return 0
}

// Address joins an IP and a port.
func Address(ip string, port int) string { return net.JoinHostPort(ip, strconv.Itoa(port)) }

// Local is a port's address on 127.0.0.1.
func Local(port int) string { return Address("127.0.0.1", port) }

// Port is the port of an address.
func Port(address string) int { return int(netip.MustParseAddrPort(address).Port()) }
