package ads

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/xds/internal/resource"
)

// request is a request of either variant.
type request struct {
	node    *corev3.Node
	typeURL string
	nonce   string
	// rejection alone tells a NACK from an ACK.
	rejection *status.Status

	// State of the World.
	version string
	names   []string
	// sameNames stands for the names of the last request of this type.
	sameNames bool

	// Delta.
	subscribe, unsubscribe []string
	heldVersions           map[string]string
}

// response is a response of either variant.
type response struct {
	kind           resource.Type
	nonce, version string
	resources      []*resource.Resource
	removed        []string
}

// wire is one gRPC stream.
type wire interface {
	receive() (request, error)
	send(response) error
}

type sotwWire struct {
	stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer
	last   lastNames
}

func (w *sotwWire) receive() (request, error) {
	r := &sotwRequest{last: &w.last}
	err := w.stream.RecvMsg(r)
	return request{
		node:      r.GetNode(),
		typeURL:   r.GetTypeUrl(),
		nonce:     r.GetResponseNonce(),
		rejection: r.GetErrorDetail(),
		version:   r.GetVersionInfo(),
		names:     r.GetResourceNames(),
		sameNames: r.sameNames,
	}, receiveError(err)
}

func (w *sotwWire) send(r response) error {
	bodies := make([]*anypb.Any, len(r.resources))
	for i, each := range r.resources {
		bodies[i] = each.Body
	}
	return w.stream.Send(&discoveryv3.DiscoveryResponse{TypeUrl: r.kind.URL(), Nonce: r.nonce, VersionInfo: r.version, Resources: bodies})
}

type deltaWire struct {
	stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer
}

func (w deltaWire) receive() (request, error) {
	r, err := w.stream.Recv()
	return request{
		node:         r.GetNode(),
		typeURL:      r.GetTypeUrl(),
		nonce:        r.GetResponseNonce(),
		rejection:    r.GetErrorDetail(),
		subscribe:    r.GetResourceNamesSubscribe(),
		unsubscribe:  r.GetResourceNamesUnsubscribe(),
		heldVersions: r.GetInitialResourceVersions(),
	}, receiveError(err)
}

func (w deltaWire) send(r response) error {
	resources := make([]*discoveryv3.Resource, len(r.resources))
	for i, each := range r.resources {
		resources[i] = &discoveryv3.Resource{Name: each.Name, Version: each.Version, Resource: each.Body}
	}
	return w.stream.Send(&discoveryv3.DeltaDiscoveryResponse{
		TypeUrl:           r.kind.URL(),
		Nonce:             r.nonce,
		SystemVersionInfo: r.version,
		Resources:         resources,
		RemovedResources:  r.removed,
	})
}
