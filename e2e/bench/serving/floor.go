package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/internal/options/xdsgrpc"
)

// floorServer is what gRPC and the kernel cost. It answers the first request of each kind, sends the
// same bytes to all whom a move concerns, and drops the ACKs unread. It is no xDS server.
type floorServer struct {
	library *library
	holders map[int][]role
	delta   bool
	tls     *tls.Config

	mu      sync.Mutex
	streams map[role][]grpc.ServerStream
	sent    int
}

func newFloor(l *library, delta bool, secure *tls.Config) *floorServer {
	return &floorServer{library: l, holders: l.holders(), delta: delta, tls: secure, streams: map[role][]grpc.ServerStream{}}
}

func (f *floorServer) serve(_ context.Context, listener net.Listener) error {
	if f.tls != nil {
		listener = tls.NewListener(listener, f.tls)
	}
	return grpc.NewServer(append(xdsgrpc.Tuning(listener), grpc.ForceServerCodecV2(bareCodec{}), grpc.UnknownServiceHandler(f.handle))...).Serve(listener)
}

func (f *floorServer) handle(_ any, stream grpc.ServerStream) error {
	if err := f.greet(stream); err != nil {
		return err
	}
	for {
		if err := stream.RecvMsg(nil); err != nil {
			return err
		}
	}
}

// greet relies on the order in which a new proxy asks.
func (f *floorServer) greet(stream grpc.ServerStream) error {
	var r role
	for k := clusters; k < kinds; {
		var request interface {
			GetNode() *corev3.Node
			GetTypeUrl() string
		} = &discoveryv3.DiscoveryRequest{}
		if f.delta {
			request = &discoveryv3.DeltaDiscoveryRequest{}
		}
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		if request.GetTypeUrl() != typeURLs[k] {
			continue
		}
		if k == clusters {
			if _, err := fmt.Sscanf(request.GetNode().GetCluster(), "role-%d", &r); err != nil {
				return err
			}
			f.mu.Lock()
			f.streams[r] = append(f.streams[r], stream)
			f.mu.Unlock()
		}
		var resources []*resource
		for _, index := range f.library.Roles[r] {
			if each := f.library.Resources[index]; each.Kind == k {
				resources = append(resources, each)
			}
		}
		response, err := f.encode(k, resources...)
		if err != nil {
			return err
		}
		if err := stream.SendMsg(response); err != nil {
			return err
		}
		k++
	}
	return nil
}

// encode gives versions and nonces the lengths of Muster's.
func (f *floorServer) encode(k kind, resources ...*resource) (mem.BufferSlice, error) {
	const version, nonce = "0123456789abcdef", "012345"
	sotw := &discoveryv3.DiscoveryResponse{TypeUrl: typeURLs[k], VersionInfo: version, Nonce: nonce}
	delta := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: typeURLs[k], SystemVersionInfo: version, Nonce: nonce}
	for _, r := range resources {
		body := &anypb.Any{TypeUrl: typeURLs[k], Value: r.Body}
		sotw.Resources = append(sotw.Resources, body)
		delta.Resources = append(delta.Resources, &discoveryv3.Resource{Name: r.Name, Version: version, Resource: body})
	}
	var response proto.Message = sotw
	if f.delta {
		response = delta
	}
	encoded, err := proto.Marshal(response)
	return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
}

func (f *floorServer) apply(_ context.Context, m move) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, index := range f.library.Assignments[m.Service] {
		assignment, err := f.library.moved(index, m)
		if err != nil {
			return err
		}
		body, err := proto.Marshal(assignment)
		if err != nil {
			return err
		}
		response, err := f.encode(endpoints, &resource{Name: assignment.GetClusterName(), Body: body})
		if err != nil {
			return err
		}
		for _, r := range f.holders[index] {
			for _, stream := range f.streams[r] {
				if err := stream.SendMsg(response); err != nil {
					return err
				}
				// As Muster does, it lets the writers keep up, each of which holds a buffer.
				if f.sent++; f.sent%64 == 0 {
					runtime.Gosched()
				}
			}
		}
	}
	return nil
}

// bareCodec sends bytes as they are, and decodes only if it is given a message.
type bareCodec struct{}

func (bareCodec) Name() string { return "proto" }

func (bareCodec) Marshal(v any) (mem.BufferSlice, error) { return v.(mem.BufferSlice), nil }

func (bareCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if message, ok := v.(proto.Message); ok {
		return proto.Unmarshal(data.Materialize(), message)
	}
	return nil
}
