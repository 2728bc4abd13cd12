package relay

import (
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/report"
)

// receiveLogs gives one of Envoy's streams of logs to the reporter. None of it goes to a server as it is.
func (r *Relay) receiveLogs(envoy grpc.ServerStream) error {
	var log string
	for {
		var encoded frame
		var message alsv3.StreamAccessLogsMessage
		if err := envoy.RecvMsg(&encoded); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// A client may have put bytes that are not UTF-8 in a header, and then only this message is lost.
		err := proto.Unmarshal(encoded, &message)
		if identifier := message.GetIdentifier(); identifier != nil {
			log = identifier.GetLogName()
		}
		if err == nil {
			r.Reporter.AddLogs(log, &message)
		}
	}
}

// sendReports sends reports on a server's stream for as long as that lasts, if the server asks for them in its first response.
func (r *Relay) sendReports(server grpc.ClientStream, method string) {
	header, _ := server.Header() // Without one, the stream has failed.
	interval, err := time.ParseDuration(strings.Join(header.Get(report.IntervalHeader), ""))
	if err != nil {
		return
	}
	ctx, ticks := server.Context(), time.Tick(max(interval, time.Second))
	for ctx.Err() == nil {
		taken := r.Reporter.Take(ctx)
		if encoded := taken.Encode(); len(encoded) <= report.MaxBytes {
			_ = server.SendMsg(new(frame(report.AsRequest(encoded, isDelta(method))))) // If it fails, receiving says why.
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

func isDelta(method string) bool { return strings.HasSuffix(method, "/DeltaAggregatedResources") }

// sharedStream is a stream on which Envoy's requests and the reports take turns.
type sharedStream struct {
	grpc.ClientStream
	sending sync.Mutex
	closed  bool
}

func (s *sharedStream) SendMsg(message any) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	// gRPC would end the whole stream for a message after its side is closed.
	if s.closed {
		return io.EOF
	}
	return s.ClientStream.SendMsg(message)
}

func (s *sharedStream) CloseSend() error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.closed = true
	return s.ClientStream.CloseSend()
}
