package ads

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
)

// Peer is who a stream says it is. The node message itself is large, and is not kept.
type Peer struct {
	ID          string
	Identity    catalog.ProxyIdentity
	Proxyless   bool
	Delta       bool
	Version     string
	Address     string
	ConnectedAt time.Time
	// LaunchRecord is how the proxy says that it was started.
	LaunchRecord string
	// Capacity is what the proxy says that it has.
	Capacity capacity.Capacity
	// Credential is the kind that it has proved itself with, if any.
	Credential auth.Method
}

func newPeer(ctx context.Context, node *corev3.Node, delta bool) Peer {
	p := Peer{
		ID:           node.GetId(),
		Identity:     nodeid.Identity(node),
		Proxyless:    isProxyless(node),
		Delta:        delta,
		Version:      node.GetUserAgentVersion(),
		ConnectedAt:  time.Now(),
		LaunchRecord: nodeid.LaunchRecord(node),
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

func isProxyless(node *corev3.Node) bool {
	return strings.HasPrefix(node.GetUserAgentName(), "gRPC")
}

func (p Peer) name() string {
	if p.Identity.Node == "" {
		return p.ID
	}
	return p.ID + " on " + p.Identity.Node
}

func (p Peer) field() zap.Field { return zap.String("proxy", p.name()) }

func (p Peer) problem(cause, fix string) catalog.Problem {
	return catalog.Problem{Subject: "proxy " + p.name(), Source: "xds", Cause: cause, Fix: fix}
}

const (
	// refusalLifetime outlasts Envoy's longest pause between attempts, which is 30 s.
	refusalLifetime = 45 * time.Second
	maxRefusals     = 1000
)

// refusals remembers the proxies that were turned away, which have no stream to show in a status.
type refusals struct {
	mu     sync.Mutex
	byName map[string]refusal
}

type refusal struct {
	problem catalog.Problem
	at      time.Time
}

// add reports neither once it is full, which also bounds the log.
func (r *refusals) add(key string, problem catalog.Problem) (isNew, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	if r.byName == nil {
		r.byName = map[string]refusal{}
	}
	previous, known := r.byName[key]
	if !known && len(r.byName) >= maxRefusals {
		return false, false
	}
	problem.Cause = clip(problem.Cause, maxRejectionLength)
	r.byName[key] = refusal{problem, time.Now()}
	return !known, previous.problem != problem
}

func (r *refusals) remove(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byName, key)
}

func (r *refusals) problems() (problems []catalog.Problem) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	for _, each := range r.byName {
		problems = append(problems, each.problem)
	}
	return problems
}

func (r *refusals) expire() {
	maps.DeleteFunc(r.byName, func(_ string, each refusal) bool { return time.Since(each.at) > refusalLifetime })
}
