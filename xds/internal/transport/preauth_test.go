package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/muster/muster/internal/auth"
)

// acceptTLS returns the connection of a client that sends some text and hangs up, and the refusals that are reported.
func acceptTLS(t *testing.T, text string) (*preauthConn, <-chan *auth.Refusal) {
	t.Helper()
	inner, reported := bufconn.Listen(16<<10), make(chan *auth.Refusal, 2)
	listener := &preauthListener{Listener: inner, tls: &tls.Config{}, report: func(_ net.Addr, refusal *auth.Refusal) *status.Status {
		reported <- refusal
		return nil
	}}
	sent := make(chan error)
	go func() {
		client, err := inner.Dial()
		if err == nil {
			_, err = io.WriteString(client, text)
			err = errors.Join(err, client.Close())
		}
		sent <- err
	}()
	accepted, err := listener.Accept()
	if err := errors.Join(err, <-sent); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = accepted.Close() })
	return accepted.RemoteAddr().(*preauthConn), reported
}

func TestAFailedHandshakeIsReported(t *testing.T) {
	_, reported := acceptTLS(t, "GET / HTTP/1.1\r\n")
	select {
	case refusal := <-reported:
		if refusal.Reason != auth.Handshake {
			t.Errorf("the refusal is %v, want one of the handshake", refusal)
		}
	case <-time.After(MaxPreauthTime):
		t.Error("nothing was reported")
	}
}

func TestAClientThatOnlyHangsUpIsNotReported(t *testing.T) {
	conn, reported := acceptTLS(t, "")
	conn.reportFailedHandshake()
	if len(reported) > 0 {
		t.Errorf("it was reported: %v", <-reported)
	}
}
