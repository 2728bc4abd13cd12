package xds

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/xds/internal/transport"
)

const (
	serving    = healthv1.HealthCheckResponse_SERVING
	notServing = healthv1.HealthCheckResponse_NOT_SERVING
)

func (f *fixture) healthClient() healthv1.HealthClient {
	conn, err := grpc.NewClient("passthrough:///muster", grpc.WithContextDialer(f.dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, conn.Close()) })
	return healthv1.NewHealthClient(conn)
}

func TestHealthFollowsReadinessAndShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		client := f.healthClient()
		watch, err := client.Watch(t.Context(), &healthv1.HealthCheckRequest{})
		must(t, err)
		expect := func(want healthv1.HealthCheckResponse_ServingStatus, services ...string) {
			t.Helper()
			if got, err := watch.Recv(); got.GetStatus() != want {
				t.Fatalf("the watch says %v, %v; want %v", got, err, want)
			}
			for _, service := range services {
				if got, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: service}); got.GetStatus() != want {
					t.Fatalf("%q is %v, %v; want %v", service, got, err, want)
				}
			}
		}
		expect(notServing, "")
		f.put(web())
		expect(serving, "", "envoy.service.discovery.v3.AggregatedDiscoveryService")
		if _, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{Service: "web"}); status.Code(err) != codes.NotFound {
			t.Errorf("an unknown service gives %v", err)
		}
		f.stop()
		expect(notServing)
	})
}

func TestHealthNeedsNoCredentialAndLiftsNoLimit(t *testing.T) {
	withAuth(t, &fakeACLs{}, func(t *testing.T, f *fixture) {
		f.put(inConsul("web"))
		client, began := f.healthClient(), time.Now()
		watch, err := client.Watch(t.Context(), &healthv1.HealthCheckRequest{})
		must(t, err)
		if got, err := watch.Recv(); got.GetStatus() != serving {
			t.Fatalf("got %v, %v", got, err)
		}
		if _, err := watch.Recv(); err == nil || time.Since(began) != transport.MaxPreauthTime {
			t.Errorf("the watch ended after %s with %v", time.Since(began), err)
		}
		f.expectProblems()
		if got, err := client.Check(t.Context(), &healthv1.HealthCheckRequest{}); got.GetStatus() != serving {
			t.Errorf("on a new connection: %v, %v", got, err)
		}
	})
}
