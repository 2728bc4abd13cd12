// Package xdsgrpc has the gRPC settings that decide what a connection costs. The benchmark gives the
// same ones to the servers that it compares Muster with.
package xdsgrpc

import "google.golang.org/grpc"

// A fixed window stops gRPC's bandwidth probes, which cost a ping for every push.
const flowControlWindow = 1 << 20

// Tuning returns those settings.
func Tuning() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.StaticStreamWindowSize(flowControlWindow),
		grpc.StaticConnWindowSize(flowControlWindow),
	}
}
