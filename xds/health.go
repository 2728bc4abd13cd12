package xds

import (
	"context"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/xds/internal/lobby"
)

// health is gRPC's health service. It asks for no credential, so unlike gRPC's own implementation
// it keeps nothing for a name that a client makes up.
type health struct {
	healthv1.UnimplementedHealthServer
	ready, stopping <-chan struct{}
}

func (h health) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	excuse(ctx)
	if !isServed(request.GetService()) {
		return nil, status.Error(codes.NotFound, "unknown service")
	}
	return &healthv1.HealthCheckResponse{Status: h.status()}, nil
}

// Watch ends with NOT_SERVING when the server stops.
func (h health) Watch(request *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	excuse(stream.Context())
	for {
		now := h.status()
		if !isServed(request.GetService()) {
			now = healthv1.HealthCheckResponse_SERVICE_UNKNOWN
		}
		if err := stream.Send(&healthv1.HealthCheckResponse{Status: now}); err != nil {
			return err
		}
		var readied <-chan struct{}
		if now == healthv1.HealthCheckResponse_NOT_SERVING {
			readied = h.ready
		}
		select {
		case <-readied:
		case <-h.stopping:
		case <-stream.Context().Done():
			return nil
		}
		switch {
		case isClosed(h.stopping) && now == healthv1.HealthCheckResponse_SERVING:
			return stream.Send(&healthv1.HealthCheckResponse{Status: healthv1.HealthCheckResponse_NOT_SERVING})
		case isClosed(h.stopping):
			return nil
		}
	}
}

func (h health) status() healthv1.HealthCheckResponse_ServingStatus {
	if isClosed(h.ready) && !isClosed(h.stopping) {
		return healthv1.HealthCheckResponse_SERVING
	}
	return healthv1.HealthCheckResponse_NOT_SERVING
}

func isServed(service string) bool {
	return service == "" || service == discoveryv3.AggregatedDiscoveryService_ServiceDesc.ServiceName
}

// excuse keeps a checker from being reported as a stranger. It stays under the limits on strangers.
func excuse(ctx context.Context) {
	if remote, ok := peer.FromContext(ctx); ok {
		if guest, ok := remote.Addr.(*lobby.Guest); ok {
			guest.Excuse()
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
