package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/options/pacing"
)

// echo is a service that is written with no thought of this package, except that it authorises
// its client for the fleet that a request names.
type echo struct {
	testpb.UnimplementedTestServiceServer
}

func (echo) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

func (echo) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if fleet := request.GetResponseStatus().GetMessage(); fleet != "" {
			_, err = PrincipalOf(stream.Context()).Authorize(auth.Proxy{Fleet: fleet})
		}
		if err == nil {
			err = stream.Send(&testpb.StreamingOutputCallResponse{})
		}
		if err != nil {
			return err
		}
	}
}

// fixture serves echo on an in-memory listener. The token "good" may join the fleet edge, but not inner.
type fixture struct {
	*Server
	t    *testing.T
	conn *grpc.ClientConn
	stop func()
}

func withEcho(t *testing.T, scenario func(f fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		authenticator := auth.NewAuthenticator(auth.Options{Methods: []auth.Method{auth.FileToken}})
		good, other := []auth.Name{{Method: auth.FileToken, Name: "good"}}, []auth.Name{{Method: auth.FileToken, Name: "other"}}
		authenticator.SetPolicy(&auth.Policy{
			Tokens: map[auth.Digest][]auth.Name{auth.DigestOf("good"): good},
			Fleets: map[string]auth.Members{"edge": {Names: good}, "inner": {Names: other}},
		})
		ready := make(chan struct{})
		close(ready)
		server := New(Options{
			Authenticator: authenticator, Pacing: pacing.Settings{MaxStreams: 2, MaxAge: time.Hour}, Codec: encoding.GetCodecV2("proto"), Ready: ready,
			Refusals: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "refusals"}, []string{"reason"}), Logger: zap.NewNop(),
		})
		testpb.RegisterTestServiceServer(server, echo{})

		listener, served := bufconn.Listen(16<<10), make(chan error)
		ctx, stop := context.WithCancel(t.Context())
		go func() { served <- server.Serve(ctx, listener) }()
		conn, err := grpc.NewClient("passthrough:///echo", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := errors.Join(conn.Close(), <-served); err != nil {
				t.Error(err)
			}
		})
		scenario(fixture{server, t, conn, stop})
	})
}

func (f fixture) withToken(token string) context.Context {
	return metadata.AppendToOutgoingContext(f.t.Context(), "authorization", "Bearer "+token)
}

// open starts a stream, sends one request, and returns how that was answered.
func (f fixture) open(token, fleet string) (testpb.TestService_FullDuplexCallClient, error) {
	stream, err := testpb.NewTestServiceClient(f.conn).FullDuplexCall(f.withToken(token))
	if err != nil {
		f.t.Fatal(err)
	}
	_ = stream.Send(&testpb.StreamingOutputCallRequest{ResponseStatus: &testpb.EchoStatus{Message: fleet}}) // Recv has the error.
	_, err = stream.Recv()
	return stream, err
}

func (f fixture) mustOpen(fleet string) testpb.TestService_FullDuplexCallClient {
	f.t.Helper()
	stream, err := f.open("good", fleet)
	f.expect(err, codes.OK)
	return stream
}

func (f fixture) expect(err error, want codes.Code) {
	f.t.Helper()
	if status.Code(err) != want {
		f.t.Fatalf("got %v, want %s", err, want)
	}
}

func (f fixture) expectProblem(cause string) {
	f.t.Helper()
	if problems := f.Problems(); len(problems) != 1 || !strings.Contains(problems[0].Cause, cause) {
		f.t.Fatalf("the problems are %v, want one with %q", problems, cause)
	}
}

func TestAnyServiceNeedsACredential(t *testing.T) {
	withEcho(t, func(f fixture) {
		for token, want := range map[string]codes.Code{"good": codes.OK, "wrong": codes.Unauthenticated} {
			_, err := testpb.NewTestServiceClient(f.conn).EmptyCall(f.withToken(token), &testpb.Empty{})
			f.expect(err, want)
			_, err = f.open(token, "")
			f.expect(err, want)
		}
		f.expectProblem("the token is not accepted")
	})
}

func TestHealthKnowsAnyServiceAndNeedsNoCredential(t *testing.T) {
	withEcho(t, func(f fixture) {
		for service, want := range map[string]codes.Code{"grpc.testing.TestService": codes.OK, "other": codes.NotFound} {
			_, err := healthv1.NewHealthClient(f.conn).Check(f.t.Context(), &healthv1.HealthCheckRequest{Service: service})
			f.expect(err, want)
		}
	})
}

func TestAServicesRefusalIsReportedAndItsDetailIsNotSent(t *testing.T) {
	withEcho(t, func(f fixture) {
		_, err := f.open("good", "inner")
		f.expect(err, codes.PermissionDenied)
		f.expectProblem("gateway inner")
		if strings.Contains(err.Error(), "inner") {
			f.t.Errorf("the client is told %q", err)
		}
	})
}

func TestAnyServicesStreamsAreLimitedInNumber(t *testing.T) {
	withEcho(t, func(f fixture) {
		first := f.mustOpen("edge")
		f.mustOpen("edge")
		_, err := f.open("good", "edge")
		f.expect(err, codes.ResourceExhausted)
		f.expectProblem("limit of 2 streams")
		f.expect(first.CloseSend(), codes.OK)
		synctest.Wait()
		f.mustOpen("edge")
	})
}

func TestAnyServicesRequestsAreLimitedInSize(t *testing.T) {
	withEcho(t, func(f fixture) {
		stream := f.mustOpen("edge")
		send := func(size int) error {
			_ = stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: make([]byte, size)}}) // Recv has the error.
			_, err := stream.Recv()
			return err
		}
		f.expect(send(2*MaxUnauthorizedBytes), codes.OK)
		f.expect(send(maxRequestSize), codes.ResourceExhausted)
		synctest.Wait()
		f.expectProblem("larger than the limit")
	})
}

func TestAHandlerThatWaitsForARequestIsCutOff(t *testing.T) {
	t.Run("at a revocation", func(t *testing.T) {
		withEcho(t, func(f fixture) {
			stream := f.mustOpen("edge")
			f.options.Authenticator.SetPolicy(&auth.Policy{})
			_, err := stream.Recv()
			f.expect(err, codes.Unauthenticated)
		})
	})
	t.Run("at its age", func(t *testing.T) {
		withEcho(t, func(f fixture) {
			began := time.Now()
			_, err := f.mustOpen("edge").Recv()
			if age := time.Since(began); !errors.Is(err, io.EOF) || age < time.Hour/2 || age > time.Hour {
				f.t.Errorf("it ended after %s with %v", age, err)
			}
		})
	})
	t.Run("at a stop", func(t *testing.T) {
		withEcho(t, func(f fixture) {
			stream := f.mustOpen("edge")
			f.stop()
			if _, err := stream.Recv(); !errors.Is(err, errStopping) {
				f.t.Errorf("it ended with %v", err)
			}
		})
	})
}

func TestACallThatBypassesTheListenerIsNotTrusted(t *testing.T) {
	withEcho(t, func(f fixture) {
		ctx := peer.NewContext(f.t.Context(), &peer.Peer{Addr: &net.TCPAddr{}})
		f.expect(f.admit(ctx, false, func(context.Context) error { return nil }), codes.Internal)
	})
}
