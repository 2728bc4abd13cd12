package main

import (
	"fmt"
	"slices"
	"sync"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/proto"
)

// kind is a type of resource.
type kind int

// A proxy asks for them in this order.
const (
	clusters kind = iota
	endpoints
	listeners
	routes
	kinds
)

var typeURLs = [kinds]string{resourcev3.ClusterType, resourcev3.EndpointType, resourcev3.ListenerType, resourcev3.RouteType}

func kindOf(typeURL string) (kind, error) {
	if i := slices.Index(typeURLs[:], typeURL); i >= 0 {
		return kind(i), nil
	}
	return 0, fmt.Errorf("the workload has no %s", typeURL)
}

// isRoot holds for the kinds that are asked for by wildcard. Each names resources of the next kind.
func (k kind) isRoot() bool { return k == clusters || k == listeners }

// resource is immutable.
type resource struct {
	Kind kind
	Name string
	Body []byte
	// Needs are names of the next kind.
	Needs []string
}

func (r *resource) decode() (proto.Message, error) {
	message := [kinds]proto.Message{
		&clusterv3.Cluster{}, &endpointv3.ClusterLoadAssignment{}, &listenerv3.Listener{}, &routev3.RouteConfiguration{},
	}[r.Kind]
	return message, proto.Unmarshal(r.Body, message)
}

// pool has one resource for each content. The load thus decodes each only once, and compares pointers.
type pool struct {
	mu     sync.RWMutex
	byBody map[string]*resource
}

func newPool() *pool { return &pool{byBody: map[string]*resource{}} }

func (p *pool) ofBody(k kind, body []byte) (*resource, error) {
	p.mu.RLock()
	known := p.byBody[string(body)]
	p.mu.RUnlock()
	if known != nil {
		return known, nil
	}
	r := &resource{Kind: k, Body: body}
	message, err := r.decode()
	if err != nil {
		return nil, err
	}
	r.Name = cachev3.GetResourceName(message)
	for _, names := range cachev3.GetResourceReferences(map[string]types.ResourceWithTTL{r.Name: {Resource: message}}) {
		for name := range names {
			r.Needs = append(r.Needs, name)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byBody[string(body)] == nil {
		p.byBody[string(body)] = r
	}
	return p.byBody[string(body)], nil
}

func (p *pool) ofMessage(k kind, message proto.Message) (*resource, error) {
	body, err := cachev3.MarshalResource(message)
	if err != nil {
		return nil, err
	}
	return p.ofBody(k, body)
}
