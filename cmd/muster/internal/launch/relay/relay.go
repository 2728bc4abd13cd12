// Package relay passes Envoy's xDS streams on to the servers, each with the addresses and the
// credentials of that moment. Envoy itself would keep those that it started with. It adds the reports of Envoy's traffic.
package relay

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/cmd/muster/internal/launch/reporter"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/netaddr"
)

const adsService = "/envoy.service.discovery.v3.AggregatedDiscoveryService/"

// Relay serves one Envoy. Whoever can reach its listener acts with its credentials.
type Relay struct {
	Upstream
	// ListFile, if set, names the servers in place of Servers, and is followed.
	ListFile string
	// Node, if set, is merged into the node that Envoy names. It has what Envoy's bootstrap could not know.
	Node *corev3.Node
	// Reporter, if set, gets Envoy's logs, and its reports go to the servers that ask for them.
	Reporter *reporter.Reporter
	Logger   *zap.Logger

	list        serverList
	failed      recentFailures
	lastFailure atomic.Value
}

// Serve runs until ctx ends or the listener fails.
func (r *Relay) Serve(ctx context.Context, listener net.Listener) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.list.changed = make(chan struct{})
	if r.ListFile == "" {
		r.list.set(r.Servers)
	} else {
		following.Go(func() { r.list.follow(ctx, r.ListFile, r.Logger) })
	}
	if r.Reporter != nil {
		following.Go(func() { r.Reporter.Run(ctx) })
	}
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.UnknownServiceHandler(r.handle),
	)
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// handle serves one of Envoy's streams.
func (r *Relay) handle(_ any, envoy grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(envoy); {
	case strings.HasPrefix(method, adsService):
		return r.logFailure(envoy.Context(), r.pass(envoy, method))
	case method == alsv3.AccessLogService_StreamAccessLogs_FullMethodName && r.Reporter != nil:
		return r.receiveLogs(envoy)
	}
	return status.Error(codes.Unimplemented, "only ADS is relayed")
}

// logFailure logs why a stream failed, once however often Envoy tries again, and returns the error.
func (r *Relay) logFailure(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	reason := status.Convert(err).Message()
	earlier := r.lastFailure.Swap(reason)
	if earlier != reason {
		r.Logger.Warn("no xDS stream; Envoy keeps what it has, and tries again", zap.String("reason", reason))
	}
	return err
}

// pass relays one of Envoy's streams, and ends it as the server ends its own. It never resumes one: only Envoy knows
// what a new stream has to ask for.
func (r *Relay) pass(envoy grpc.ServerStream, method string) error {
	ctx, cancel := context.WithCancel(envoy.Context())
	defer cancel()
	for _, report := range metadata.ValueFromIncomingContext(ctx, capacity.Header) {
		ctx = metadata.AppendToOutgoingContext(ctx, capacity.Header, report)
	}
	upstream := r.Upstream
	upstream.Servers = r.list.await(ctx, func(servers []netaddr.Address) bool { return len(servers) > 0 })
	if upstream.Servers == nil {
		return ctx.Err()
	}
	server, err := upstream.open(ctx, method, &r.failed)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	defer func() { _ = server.connection.Close() }()
	go func() {
		replaced := r.awaitReplacement(ctx, server.to.listed)
		if replaced {
			r.Logger.Info("leaving an xDS server that is no longer listed", zap.Stringer("server", server.to.listed))
			cancel()
		}
	}()
	shared := &sharedStream{ClientStream: server}
	if r.Reporter != nil {
		go r.sendReports(shared, method)
	}
	if err := r.exchange(&nodeMerger{envoy, r.Node}, shared); err != nil && ctx.Err() == nil {
		r.failed.add(server.to.address)
		return err
	}
	return nil
}

// exchange copies messages both ways until the server's stream ends.
func (r *Relay) exchange(envoy grpc.ServerStream, server grpc.ClientStream) error {
	// This ends with Envoy's stream. If the server's fails, receiving from it says why.
	go func() {
		var request frame
		for envoy.RecvMsg(&request) == nil {
			if server.SendMsg(&request) != nil {
				return
			}
		}
		_ = server.CloseSend()
	}()
	for {
		var response frame
		if err := server.RecvMsg(&response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.lastFailure.Store("")
		if err := envoy.SendMsg(&response); err != nil {
			return err
		}
	}
}

// frame is a message that is never decoded, so both variants of xDS pass, whatever they hold.
type frame []byte

// rawCodec is the gRPC codec that passes frames on unchanged. The relay gives it nothing else.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*message.(*frame))}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, message any) error {
	*message.(*frame) = data.Materialize()
	return nil
}
