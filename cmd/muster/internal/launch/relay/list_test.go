package relay

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

func TestParseServers(t *testing.T) {
	const both = "[127.0.0.1:1 b.test:2]"
	for text, want := range map[string]string{
		"127.0.0.1:1\nb.test:2\n":                                  both,
		"\ufeff# replicas\r\n\r\n b.test:2 # new\r\n127.0.0.1:1\r": both,
		"127.0.0.1:1, b.test:2,127.0.0.1:1,":                       both,
		"127.0.0.1:1\tb.test:2;":                                   both,
		"[::1]:1 unix:///run/x.sock":                               "[[::1]:1 unix:///run/x.sock]",
		"":                                                         "list has no address",
		"# none\n,\n":                                              "list has no address",
		"127.0.0.1:1\n127.0.":                                      `list:2: "127.0." is not an address`,
		"127.0.0.1:":                                               "list:1: the port of",
		"127.0.0.1:0":                                              "list:1: the port of",
		":1":                                                       "list:1: the host of",
		"127.0.1:1":                                                "list:1: the host of",
		"<nil>:1":                                                  "list:1: the host of",
		"127.0.0.1:1\n\x00\x00":                                    "NUL bytes",
	} {
		servers, err := parseServers("list", []byte(text))
		got := fmt.Sprint(servers)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

// startNamed starts a server that answers each frame with its name, or without one refuses.
func startNamed(t *testing.T, name string) netaddr.Address {
	t.Helper()
	listener, address := listen(t)
	server := grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for name != "" && stream.RecvMsg(new(frame)) == nil {
			_ = stream.SendMsg(new(frame(name)))
		}
		return status.Error(codes.Unavailable, "not ready")
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return address
}

// startRelay returns what opens a stream through it.
func startRelay(t *testing.T, r *Relay) (open func() *serverStream) {
	t.Helper()
	listener, address := listen(t)
	var running sync.WaitGroup
	running.Go(func() { _ = r.Serve(t.Context(), listener) })
	t.Cleanup(running.Wait)
	return func() *serverStream {
		stream, err := Upstream{Servers: []netaddr.Address{address}}.open(t.Context(), adsService+"StreamAggregatedResources", &recentFailures{})
		check(t, err)
		t.Cleanup(func() { _ = stream.connection.Close() })
		return stream
	}
}

// ask returns the name of the server, or "" if the stream has ended.
func ask(stream *serverStream) string {
	var name frame
	_ = stream.SendMsg(new(frame))
	_ = stream.RecvMsg(&name)
	return string(name)
}

func TestStreamsFollowTheListAndSurviveABadOne(t *testing.T) {
	t.Parallel()
	path, logged := filepath.Join(t.TempDir(), "servers"), make(chan string, 100)
	logger := zap.NewExample(zap.WrapCore(func(zapcore.Core) zapcore.Core { return messages{zapcore.NewNopCore(), logged} }))
	write := func(text, awaited string) {
		check(t, os.WriteFile(path+".new", []byte(text), 0o600))
		check(t, os.Rename(path+".new", path))
		for !strings.HasPrefix(<-logged, awaited) { //nolint:revive // Other lines are skipped.
		}
	}
	check(t, os.WriteFile(path, nil, 0o600))
	r := &Relay{ListFile: path, Logger: logger}
	open := startRelay(t, r)
	stream := open()
	write(startNamed(t, "old").String(), "read")
	if got := ask(stream); got != "old" {
		t.Fatalf("a stream that waited for the list reaches %q", got)
	}

	for _, bad := range []string{"", "127.0."} {
		if write(bad, "keeping"); ask(open()) != "old" {
			t.Errorf("%q replaced the list", bad)
		}
	}

	nobody := netaddr.Address{Socket: path + ".sock"}
	write(nobody.String(), "read")
	for tried := false; !tried; {
		if ask(stream) != "old" {
			t.Fatal("the stream was given up for a server that does not answer")
		}
		r.failed.mu.Lock()
		_, tried = r.failed.at[nobody]
		r.failed.mu.Unlock()
	}

	write(startNamed(t, "new").String(), "leaving")
	if stream.RecvMsg(new(frame)) == nil || ask(open()) != "new" {
		t.Error("the stream did not move")
	}
}

// messages is a log that a test can wait on.
type messages struct {
	zapcore.Core
	logged chan<- string
}

func (messages) Enabled(zapcore.Level) bool { return true }

func (m messages) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	m.logged <- entry.Message
	return checked
}

func TestAServerThatRefusedComesLast(t *testing.T) {
	servers := []netaddr.Address{startNamed(t, "ready"), startNamed(t, ""), startNamed(t, "")}
	open, refused := startRelay(t, &Relay{Logger: zap.NewNop(), Upstream: Upstream{Servers: servers}}), 0
	for range 20 {
		if ask(open()) == "" {
			refused++
		}
	}
	if refused > 2 {
		t.Errorf("two servers refused %d streams", refused)
	}
}

func TestAListCannotDrawATokenOffTheMachineInPlainText(t *testing.T) {
	u := Upstream{Servers: []netaddr.Address{{Host: "remote.test", Port: 1}}, Token: secretfile.FixedToken("secret")}
	if _, err := u.withToken(context.Background()); err == nil {
		t.Error("a token that was asked for is sent, or silently left out")
	}
	u.TokenOptional = true
	ctx, err := u.withToken(context.Background())
	check(t, err)
	if sent, _ := metadata.FromOutgoingContext(ctx); len(sent) > 0 {
		t.Errorf("it sends %v", sent)
	}
}
