package relay

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) (net.Listener, netaddr.Address) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	address, err := netaddr.Parse(listener.Addr().String())
	check(t, err)
	return listener, address
}

// echoOnce answers one frame with the token, the method and that frame, and then cuts the stream off.
func echoOnce(_ any, stream grpc.ServerStream) error {
	var request frame
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(stream)
	response := append(frame(strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-consul-token"), ",")+method), request...)
	if err := stream.SendMsg(&response); err != nil {
		return err
	}
	return status.Error(codes.Unauthenticated, "expired")
}

func TestEachStreamFindsALiveServerAndCarriesTheCurrentToken(t *testing.T) {
	serverListener, live := listen(t)
	server := grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.UnknownServiceHandler(echoOnce), grpc.MaxRecvMsgSize(8<<20))
	path := filepath.Join(t.TempDir(), "token")
	r := &Relay{Logger: zap.NewNop(), Upstream: Upstream{
		Servers: []netaddr.Address{{Socket: path + ".1"}, {Socket: path + ".2"}, {Socket: path + ".3"}, live},
		Token:   func() (string, error) { return secretfile.ReadToken(path) },
	}}
	relayListener, relayAddress := listen(t)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(serverListener) })
	running.Go(func() { _ = r.Serve(ctx, relayListener) })
	defer running.Wait()
	defer server.Stop()
	defer stop()

	// It is larger than gRPC takes by default, and not a protocol buffer.
	request := frame(strings.Repeat("\xff", 5<<20))
	for _, c := range []struct {
		token, method string
		want          codes.Code
	}{
		{"first", adsService + "StreamAggregatedResources", codes.Unauthenticated},
		{"", adsService + "DeltaAggregatedResources", codes.Unavailable},
		{"second", adsService + "DeltaAggregatedResources", codes.Unauthenticated},
		{"second", "/other.Service/Method", codes.Unimplemented},
	} {
		check(t, os.WriteFile(path, []byte(c.token+"\n"), 0o600))
		stream, err := Upstream{Servers: []netaddr.Address{relayAddress}, Token: secretfile.FixedToken("claimed")}.open(ctx, c.method, &recentFailures{})
		check(t, err)
		_ = stream.SendMsg(&request) // A failure shows in the status.
		var response frame
		if c.want == codes.Unauthenticated {
			if check(t, stream.RecvMsg(&response)); string(response) != c.token+c.method+string(request) {
				t.Errorf("%+v: got %.100q", c, response)
			}
		}
		if err := stream.RecvMsg(&response); status.Code(err) != c.want {
			t.Errorf("%+v: the stream ends with %v", c, err)
		}
		check(t, stream.connection.Close())
	}
}
