package main

import (
	"context"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// response is one of either variant.
type response struct {
	typeURL, version, nonce string
	resources               []*discoveryv3.Resource
	removed                 []string
	// complete says that what it lacks is gone, if its kind is a root.
	complete bool
}

// stream speaks one variant.
type stream interface {
	// request is an ACK if there is a nonce, and tells of any names that are new.
	request(k kind, s *subscription, nonce string) error
	receive() (response, error)
}

func openStream(ctx context.Context, client discoveryv3.AggregatedDiscoveryServiceClient, node *corev3.Node, delta bool) (stream, error) {
	if delta {
		inner, err := client.DeltaAggregatedResources(ctx)
		return &deltaStream{inner: inner, node: node}, err
	}
	inner, err := client.StreamAggregatedResources(ctx)
	return &sotwStream{inner: inner, node: node}, err
}

type sotwStream struct {
	inner discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesClient
	// node is sent only once.
	node   *corev3.Node
	nonces [kinds]string
}

func (w *sotwStream) request(k kind, s *subscription, nonce string) error {
	if nonce != "" {
		w.nonces[k] = nonce
	}
	request := &discoveryv3.DiscoveryRequest{Node: w.node, TypeUrl: typeURLs[k], VersionInfo: s.version, ResourceNames: s.names, ResponseNonce: w.nonces[k]}
	w.node = nil
	return w.inner.Send(request)
}

func (w *sotwStream) receive() (response, error) {
	r, err := w.inner.Recv()
	resources := make([]*discoveryv3.Resource, len(r.GetResources()))
	for i, body := range r.GetResources() {
		resources[i] = &discoveryv3.Resource{Resource: body}
	}
	return response{typeURL: r.GetTypeUrl(), version: r.GetVersionInfo(), nonce: r.GetNonce(), resources: resources, complete: true}, err
}

type deltaStream struct {
	inner discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient
	node  *corev3.Node
	begun [kinds]bool
	told  [kinds][]string
}

func (w *deltaStream) request(k kind, s *subscription, nonce string) error {
	request := &discoveryv3.DeltaDiscoveryRequest{Node: w.node, TypeUrl: typeURLs[k], ResponseNonce: nonce}
	if nonce == "" {
		request.ResourceNamesSubscribe, request.ResourceNamesUnsubscribe = without(s.names, w.told[k]), without(w.told[k], s.names)
		w.told[k] = s.names
	}
	if !w.begun[k] {
		request.InitialResourceVersions = map[string]string{}
		for name, h := range s.held {
			request.InitialResourceVersions[name] = h.version
		}
	}
	w.node, w.begun[k] = nil, true
	return w.inner.Send(request)
}

func (w *deltaStream) receive() (response, error) {
	r, err := w.inner.Recv()
	return response{typeURL: r.GetTypeUrl(), nonce: r.GetNonce(), resources: r.GetResources(), removed: r.GetRemovedResources()}, err
}

func without(names, sorted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}
