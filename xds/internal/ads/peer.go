package ads

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/transport"
)

// Peer is who a stream says it is. The node message itself is large, and is not kept.
type Peer struct {
	ID          string
	Identity    catalog.ProxyIdentity
	Kind        *cache.Kind
	Delta       bool
	Version     string
	Address     string
	ConnectedAt time.Time
	// LaunchRecord is how the proxy says that it was started.
	LaunchRecord string
	// ReportLevel is what its bootstrap is set up to report.
	ReportLevel traffic.Level
	// Capacity is what the proxy says that it has.
	Capacity capacity.Capacity
	// Credential is the kind that it has proved itself with, if any.
	Credential auth.Method
}

func newPeer(ctx context.Context, node *corev3.Node, delta bool) Peer {
	p := Peer{
		ID:           node.GetId(),
		Identity:     nodeid.Identity(node),
		Kind:         clientOf(node).Kind(),
		Delta:        delta,
		Version:      node.GetUserAgentVersion(),
		ConnectedAt:  time.Now(),
		LaunchRecord: nodeid.LaunchRecord(node),
		ReportLevel:  nodeid.ReportLevel(node),
		Capacity:     capacity.Parse(strings.Join(metadata.ValueFromIncomingContext(ctx, capacity.Header), " ")),
	}
	if v := node.GetUserAgentBuildVersion().GetVersion(); v != nil {
		p.Version = fmt.Sprintf("%d.%d.%d", v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch())
	}
	if remote, ok := peer.FromContext(ctx); ok {
		p.Address = remote.Addr.String()
	}
	return p
}

func clientOf(node *corev3.Node) cache.Client {
	client := cache.NewClient(nodeid.Identity(node), node.GetUserAgentName())
	if nodeid.ReportLevel(node) != traffic.None {
		return client.Reporting()
	}
	return client
}

func (p Peer) name() string {
	if p.Identity.Node == "" {
		return p.ID
	}
	return p.ID + " on " + p.Identity.Node
}

func (p Peer) field() zap.Field { return zap.String("proxy", p.name()) }

func (p Peer) proxy() transport.Proxy { return transport.Proxy{Name: p.name(), Address: p.Address} }
