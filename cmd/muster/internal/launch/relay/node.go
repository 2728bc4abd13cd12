package relay

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// nodeMerger is Envoy's stream, with a node merged into that of its first request. Only the first has one.
type nodeMerger struct {
	grpc.ServerStream
	// node is nil once it has been merged.
	node *corev3.Node
}

func (m *nodeMerger) RecvMsg(message any) (err error) {
	if err := m.ServerStream.RecvMsg(message); err != nil || m.node == nil {
		return err
	}
	var request, addition proto.Message = &discoveryv3.DiscoveryRequest{}, &discoveryv3.DiscoveryRequest{Node: m.node}
	if method, _ := grpc.MethodFromServerStream(m); isDelta(method) {
		request, addition = &discoveryv3.DeltaDiscoveryRequest{}, &discoveryv3.DeltaDiscoveryRequest{Node: m.node}
	}
	m.node = nil
	first := message.(*frame)
	if err := proto.Unmarshal(*first, request); err != nil {
		return err
	}
	proto.Merge(request, addition)
	*first, err = proto.Marshal(request)
	return err
}
