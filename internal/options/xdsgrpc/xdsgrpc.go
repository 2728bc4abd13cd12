// Package xdsgrpc has the gRPC settings that decide what a connection costs. The benchmark gives the
// same ones to the servers that it compares Muster with.
package xdsgrpc

import (
	"net"

	"google.golang.org/grpc"
)

const (
	// A fixed window stops gRPC's bandwidth probes, which cost a ping for every push.
	flowControlWindow = 1 << 20
	// During a push to all, every connection has a write buffer at once. Most pushes are small.
	writeBuffer = 8 << 10
	// ownReadBuffer has room for an ACK. Longer reads pass it by.
	ownReadBuffer = 512
)

// Tuning returns those settings, for a server of that listener.
func Tuning(listener net.Listener) []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.StaticStreamWindowSize(flowControlWindow),
		grpc.StaticConnWindowSize(flowControlWindow),
		grpc.WriteBufferSize(writeBuffer),
	}
	// gRPC lends read buffers to bare sockets. Any other connection keeps its own for life.
	if _, bare := listener.(*net.TCPListener); !bare {
		options = append(options, grpc.ReadBufferSize(ownReadBuffer))
	}
	return options
}
