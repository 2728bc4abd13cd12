package transport

import (
	"context"

	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// health is gRPC's health service. It asks for no credential, so unlike gRPC's own implementation
// it keeps nothing for a name that a client makes up.
type health struct {
	healthv1.UnimplementedHealthServer
	// services has the names that may be checked.
	services        map[string]bool
	ready, stopping <-chan struct{}
}

func (h health) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	silenceEviction(ctx)
	if !h.services[request.GetService()] {
		return nil, status.Error(codes.NotFound, "unknown service")
	}
	return &healthv1.HealthCheckResponse{Status: h.status()}, nil
}

// Watch sends the status, and each change of it. It ends with NOT_SERVING when the server stops.
func (h health) Watch(request *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	silenceEviction(stream.Context())
	for {
		now := h.status()
		if !h.services[request.GetService()] {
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
		if isClosed(h.stopping) && now != healthv1.HealthCheckResponse_SERVING {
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

// silenceEviction keeps a checker from being reported as unauthenticated. The limits on such connections still apply.
func silenceEviction(ctx context.Context) {
	remote, _ := peer.FromContext(ctx)
	if conn, ok := remote.Addr.(*preauthConn); ok {
		conn.silent.Store(true)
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
