package xds

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/xds/internal/resource"
)

const (
	cds = resource.Cluster
	eds = resource.Endpoints
	lds = resource.Listener
	rds = resource.RouteTable
)

// client speaks either variant, says only what it is told to, and fails the test on any response
// that breaks the protocol.
type client struct {
	t     tester
	delta bool
	node  *corev3.Node
	types [resource.TypeCount]holding

	stream   grpc.ClientStream
	hangUp   func()
	received chan response
	// ended has the stream's final error.
	ended  chan error
	nonces map[string]bool
	// delayed holds requests back in unsent, as a slow network would.
	delayed bool
	unsent  []proto.Message
}

// holding is a client's state for one type.
type holding struct {
	requested bool
	names     []string
	resources map[string]*discoveryv3.Resource
	// accepted is the version of the last response that was not rejected; latest is that of the last.
	nonce, accepted, latest string
}

// response is in the form of Delta. One of State of the World has no names or removals.
type response = *discoveryv3.DeltaDiscoveryResponse

// update is what a response meant to the client.
type update struct {
	kind             resource.Type
	changed, removed []string
}

func (u update) String() string {
	var text strings.Builder
	text.WriteString(u.kind.String())
	for _, name := range u.changed {
		text.WriteString(" +" + name)
	}
	for _, name := range u.removed {
		text.WriteString(" -" + name)
	}
	return text.String()
}

func (f *fixture) connect(identity catalog.ProxyIdentity) *client {
	return f.connectNode(nodeid.Node(identity, ""))
}

func (f *fixture) connectNode(node *corev3.Node) *client {
	c := &client{t: f.t, delta: f.delta, node: node}
	for kind := range c.types {
		c.types[kind].resources = map[string]*discoveryv3.Resource{}
	}
	c.open(f)
	return c
}

// open starts a stream on which the client still holds what it had, and has asked for nothing.
func (c *client) open(f *fixture) {
	const window = 64 << 10
	conn, err := grpc.NewClient("passthrough:///muster", grpc.WithContextDialer(f.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(window))
	must(c.t, err)
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(context.Background(), "x-consul-token", f.token, capacity.Header, f.capacity.String()))
	c.hangUp = func() {
		cancel()
		_ = conn.Close() // It fails only if it is closed already.
		synctest.Wait()
	}
	c.t.Cleanup(c.hangUp)
	if ads := discoveryv3.NewAggregatedDiscoveryServiceClient(conn); c.delta {
		c.stream, err = ads.DeltaAggregatedResources(ctx)
	} else {
		c.stream, err = ads.StreamAggregatedResources(ctx)
	}
	must(c.t, err)
	c.received, c.ended, c.nonces, c.unsent = make(chan response), make(chan error, 1), map[string]bool{}, nil
	for kind := range c.types {
		c.types[kind].requested, c.types[kind].nonce = false, ""
	}
	go c.read(ctx, c.stream, c.received, c.ended)
}

// read takes one response at a time, so a client that the test ignores is a slow one.
func (c *client) read(ctx context.Context, stream grpc.ClientStream, received chan<- response, ended chan<- error) {
	for {
		r, err := receive(stream, c.delta)
		if err != nil {
			ended <- err
			return
		}
		select {
		case received <- r:
		case <-ctx.Done():
			return
		}
	}
}

func receive(stream grpc.ClientStream, delta bool) (response, error) {
	r := &discoveryv3.DeltaDiscoveryResponse{}
	if delta {
		return r, stream.RecvMsg(r)
	}
	var sotw discoveryv3.DiscoveryResponse
	err := stream.RecvMsg(&sotw)
	r.TypeUrl, r.Nonce, r.SystemVersionInfo = sotw.GetTypeUrl(), sotw.GetNonce(), sotw.GetVersionInfo()
	for _, body := range sotw.GetResources() {
		r.Resources = append(r.Resources, &discoveryv3.Resource{Resource: body})
	}
	return r, err
}

// subscribe makes names the whole subscription. For clusters and listeners, none at first means all.
func (c *client) subscribe(kind resource.Type, names ...string) {
	c.request(kind, names, c.types[kind].nonce, nil)
}

func (c *client) ack(kinds ...resource.Type) {
	for _, kind := range kinds {
		h := &c.types[kind]
		h.accepted = h.latest
		c.request(kind, h.names, h.nonce, nil)
	}
}

func (c *client) nack(kind resource.Type, message string) {
	c.request(kind, c.types[kind].names, c.types[kind].nonce, &status.Status{Message: message})
}

func (c *client) request(kind resource.Type, names []string, nonce string, rejection *status.Status) {
	h := &c.types[kind]
	var node *corev3.Node
	if !slices.ContainsFunc(c.types[:], func(h holding) bool { return h.requested }) {
		node = c.node
	}
	dropped := without(h.names, names)
	for _, name := range dropped {
		delete(h.resources, name)
	}
	delta := &discoveryv3.DeltaDiscoveryRequest{Node: node, TypeUrl: kind.URL(), ResponseNonce: nonce, ErrorDetail: rejection}
	if h.requested {
		delta.ResourceNamesSubscribe, delta.ResourceNamesUnsubscribe = without(names, h.names), dropped
	} else {
		delta.ResourceNamesSubscribe, delta.InitialResourceVersions = names, map[string]string{}
		for name, r := range h.resources {
			delta.InitialResourceVersions[name] = r.GetVersion()
		}
	}
	h.requested, h.names = true, names
	if c.delta {
		c.send(delta)
	} else {
		c.send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: kind.URL(), ResponseNonce: nonce, ErrorDetail: rejection, VersionInfo: h.accepted, ResourceNames: names})
	}
}

func (c *client) send(request proto.Message) {
	if c.unsent = append(c.unsent, request); !c.delayed {
		c.sendOne()
	}
}

func (c *client) sendOne() bool {
	if len(c.unsent) == 0 {
		return false
	}
	// A stream that is refused at once may be over before its first request. The cause is in ended.
	if err := c.stream.SendMsg(c.unsent[0]); !errors.Is(err, io.EOF) {
		must(c.t, err)
	}
	c.unsent = c.unsent[1:]
	synctest.Wait()
	return true
}

// next takes in one response, if the server has sent any.
func (c *client) next() (update, bool) {
	c.t.Helper()
	synctest.Wait()
	select {
	case r := <-c.received:
		return c.take(r), true
	default:
		return update{}, false
	}
}

func (c *client) take(r response) update {
	c.t.Helper()
	kind, known := resource.TypeOf(r.GetTypeUrl())
	h := &c.types[kind]
	// Envoy takes clusters also while it holds back its request for them.
	if !known || !h.requested && (kind != cds || h.latest == "") || r.GetNonce() == "" || c.nonces[r.GetNonce()] || r.GetSystemVersionInfo() == "" {
		c.t.Fatalf("a response needs a requested type, a new nonce and a version: %v", r)
	}
	c.nonces[r.GetNonce()], h.nonce, h.latest = true, r.GetNonce(), r.GetSystemVersionInfo()
	completeSet := !c.delta && kind.IsRoot()
	u := update{kind: kind, removed: r.GetRemovedResources()}
	var listed []string
	for _, each := range r.GetResources() {
		name := nameOf(c.t, each.GetResource())
		if slices.Contains(listed, name) || slices.Contains(u.removed, name) || each.GetResource().GetTypeUrl() != kind.URL() ||
			c.delta && (each.GetName() != name || each.GetVersion() == "") {
			c.t.Fatalf("%s is repeated, also removed, or mislabelled: %v", name, r)
		}
		if listed = append(listed, name); !completeSet || !proto.Equal(h.resources[name], each) {
			u.changed = append(u.changed, name)
		}
		if kind.IsRoot() || slices.Contains(h.names, name) {
			h.resources[name] = each
		}
	}
	if completeSet {
		u.removed = without(slices.Sorted(maps.Keys(h.resources)), listed)
	}
	// Envoy keeps endpoints and routes for as long as it subscribes to them.
	if kind.IsRoot() {
		maps.DeleteFunc(h.resources, func(name string, _ *discoveryv3.Resource) bool { return slices.Contains(u.removed, name) })
	}
	return u
}

// expect checks that exactly these updates have been sent, in this order.
func (c *client) expect(want ...string) {
	c.t.Helper()
	var got []string
	for u, ok := c.next(); ok; u, ok = c.next() {
		got = append(got, u.String())
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

// expectPorts checks the endpoints that the client holds for a cluster.
func (c *client) expectPorts(cluster string, want ...uint32) {
	c.t.Helper()
	var assignment endpointv3.ClusterLoadAssignment
	must(c.t, c.types[eds].resources[cluster].GetResource().UnmarshalTo(&assignment))
	var got []uint32
	for _, locality := range assignment.GetEndpoints() {
		for _, endpoint := range locality.GetLbEndpoints() {
			got = append(got, endpoint.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue())
		}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("%s has ports %v, want %v", cluster, got, want)
	}
}

func nameOf(t tester, body *anypb.Any) string {
	message, err := body.UnmarshalNew()
	must(t, err)
	if assignment, ok := message.(*endpointv3.ClusterLoadAssignment); ok {
		return assignment.GetClusterName()
	}
	return message.(interface{ GetName() string }).GetName()
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
