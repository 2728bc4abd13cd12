package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	listenerURL = "type.googleapis.com/envoy.config.listener.v3.Listener"
	clusterURL  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointURL = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	routeURL    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	secretURL   = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
	rulesURL    = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"
)

// documentedPolicy is the block of docs/reference/security.md that starts with that comment.
func documentedPolicy(t *testing.T, title string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```hcl [a-z]+-policy\n# " + title + "\n(.*?)```").FindStringSubmatch(rig.ReadFile(t, rig.Source("docs/reference/security.md")))
	if match == nil {
		t.Fatalf("docs/reference/security.md has no policy %q", title)
	}
	return match[1]
}

// keyMarks are how any private key begins, as text and as JSON's bytes.
func keyMarks() []string {
	marks := []string{"PRIVATE KEY"}
	// Each has 18 bytes, so that its base64 does not depend on what follows.
	for _, start := range []string{"-----BEGIN PRIVATE", "-----BEGIN EC PRIV", "-----BEGIN RSA PRI"} {
		marks = append(marks, base64.StdEncoding.EncodeToString([]byte(start)))
	}
	return marks
}

// adsCaller is how a plain ADS client reaches a server and proves itself.
type adsCaller struct {
	address     string
	authority   *rig.Certificates
	token       string
	certificate *rig.Certificates
	delta       bool
}

// adsCall is a stream, and what has come on it.
type adsCall struct {
	stream   grpc.ClientStream
	delta    bool
	hangUp   func()
	answered map[string]bool
	bodies   []*anypb.Any
}

func nodeWith(id, key, value string) *corev3.Node {
	return &corev3.Node{Id: id, Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{key: structpb.NewStringValue(value)}}}
}

func sidecarNode(service string) *corev3.Node {
	return nodeWith("proxy", "muster_sidecar_for", service)
}

func (c adsCaller) transport(t *testing.T) credentials.TransportCredentials {
	t.Helper()
	if c.authority == nil {
		return insecure.NewCredentials()
	}
	settings := rig.Trusting(t, c.authority)
	if c.certificate != nil {
		pair, err := tls.LoadX509KeyPair(c.certificate.CertFile, c.certificate.KeyFile)
		rig.Check(t, err)
		settings.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(settings)
}

// ask subscribes to every type, by wildcard and by all the names. Only its first request has the
// node: the others claim to be consul-b's sidecar, which must change nothing.
func (c adsCaller) ask(t *testing.T, node *corev3.Node, names ...string) *adsCall {
	t.Helper()
	connection, err := grpc.NewClient(c.address, grpc.WithTransportCredentials(c.transport(t)), grpc.WithNoProxy())
	rig.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	call := &adsCall{delta: c.delta, answered: map[string]bool{}, hangUp: func() { cancel(); _ = connection.Close() }}
	t.Cleanup(call.hangUp)
	// Each variant goes with one of the two ways to send a token.
	if ads := discoveryv3.NewAggregatedDiscoveryServiceClient(connection); c.delta {
		call.stream, err = ads.DeltaAggregatedResources(metadata.AppendToOutgoingContext(ctx, "x-consul-token", c.token))
	} else {
		call.stream, err = ads.StreamAggregatedResources(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token))
	}
	rig.Check(t, err)
	names = append([]string{"*", "leaf", "leaf:inbound", "leaf:consul", "leaf:builtin", "roots"}, names...)
	for _, url := range []string{clusterURL, endpointURL, listenerURL, routeURL, secretURL, rulesURL} {
		var request proto.Message = &discoveryv3.DiscoveryRequest{Node: node, TypeUrl: url, ResourceNames: names}
		if c.delta {
			request = &discoveryv3.DeltaDiscoveryRequest{Node: node, TypeUrl: url, ResourceNamesSubscribe: names}
		}
		_ = call.stream.SendMsg(request) // A refusal shows on receiving.
		node = sidecarNode("consul-b")
	}
	return call
}

func (c *adsCall) receive() error {
	var sotw discoveryv3.DiscoveryResponse
	var delta discoveryv3.DeltaDiscoveryResponse
	var response proto.Message = &sotw
	if c.delta {
		response = &delta
	}
	if err := c.stream.RecvMsg(response); err != nil {
		return err
	}
	c.answered[sotw.GetTypeUrl()+delta.GetTypeUrl()], c.bodies = true, append(c.bodies, sotw.GetResources()...)
	for _, r := range delta.GetResources() {
		c.bodies = append(c.bodies, r.GetResource())
	}
	return nil
}

func (c *adsCall) await(t *testing.T, done func() bool) *adsCall {
	t.Helper()
	for !done() {
		rig.Check(t, c.receive())
	}
	return c
}

func (c *adsCall) awaitConfiguration(t *testing.T) *adsCall {
	t.Helper()
	return c.await(t, func() bool {
		return c.answered[clusterURL] && c.answered[endpointURL] && c.answered[listenerURL] && c.answered[routeURL]
	})
}

// keys has the SPIFFE name of each private key that has come.
func (c *adsCall) keys() (names []string) {
	for _, body := range c.bodies {
		var secret tlsv3.Secret
		if body.UnmarshalTo(&secret) != nil || secret.GetTlsCertificate() == nil {
			continue
		}
		chain, name := secret.GetTlsCertificate().GetCertificateChain(), "unknown"
		if block, _ := pem.Decode(append(chain.GetInlineBytes(), chain.GetInlineString()...)); block != nil {
			if leaf, err := x509.ParseCertificate(block.Bytes); err == nil && len(leaf.URIs) > 0 {
				name = leaf.URIs[0].String()
			}
		}
		names = append(names, name)
	}
	return names
}

func (c *adsCall) saw(text string) bool {
	for _, body := range c.bodies {
		if strings.Contains(string(body.GetValue()), text) {
			return true
		}
	}
	return false
}

// awaitEnd returns what the client was told.
func (c *adsCall) awaitEnd(t *testing.T, code codes.Code, told string) string {
	t.Helper()
	defer c.hangUp()
	var err error
	for err == nil {
		err = c.receive()
	}
	if status.Code(err) != code || !strings.Contains(err.Error(), told) {
		t.Errorf("the stream ended with %v, want %s and %q", err, code, told)
	}
	return err.Error()
}

func (c *adsCall) expectRefusal(t *testing.T, code codes.Code, told string) string {
	t.Helper()
	text := c.awaitEnd(t, code, told)
	if len(c.answered) > 0 {
		t.Errorf("a stream that was refused got %v", c.answered)
	}
	return text
}
