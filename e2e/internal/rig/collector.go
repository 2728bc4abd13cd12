package rig

import (
	"context"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Collector takes OpenTelemetry's spans over gRPC, and keeps their bytes.
type Collector struct {
	Addr     string
	received syncBuffer
}

// StartCollector starts a collector on loopback.
func StartCollector(tb testing.TB) *Collector {
	tb.Helper()
	c := &Collector{Addr: Local(FreePort(tb))}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", c.Addr)
	Check(tb, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request emptypb.Empty
		err := stream.RecvMsg(&request)
		if method, _ := grpc.MethodFromServerStream(stream); err == nil && strings.HasSuffix(method, "trace.v1.TraceService/Export") {
			_, _ = c.received.Write(request.ProtoReflect().GetUnknown())
			err = stream.SendMsg(&emptypb.Empty{})
		}
		return err
	}))
	go func() { _ = server.Serve(listener) }() // It ends with the test.
	tb.Cleanup(server.Stop)
	return c
}

// Received reports whether all of the texts are among the spans.
func (c *Collector) Received(texts ...string) bool {
	for _, text := range texts {
		if !strings.Contains(c.received.String(), text) {
			return false
		}
	}
	return true
}
