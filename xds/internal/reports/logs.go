package reports

import (
	"context"
	"io"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/transport"
)

const (
	// The budgets of one stream of logs and of all together, in bytes at once and bytes a second. An entry has about 500.
	logBurst, logRate         = 1 << 20, 32 << 10
	allLogsBurst, allLogsRate = 8 << 20, 2 << 20
	// logIdleTime ends the stream of a proxy in which nothing fails. Envoy opens another when something does.
	logIdleTime = time.Minute
)

// errFlood ends a stream that is over a budget. By its code, Envoy's bootstrap has it drop its logs for a few seconds.
// To read more slowly instead would only fill buffers at both ends with old failures.
var errFlood = status.Error(codes.Unavailable, "more requests fail than this server reads of")

// logMessage is an encoded StreamAccessLogsMessage, which is decoded only if it is within the budgets.
type logMessage struct {
	budgets []*rate.Limiter
	// node is in a stream's first message.
	node *corev3.Node
	// failures is the encoded report of its entries.
	failures string
	// overBudget says that it has not been decoded.
	overBudget bool
}

// DecodeWire implements [ads.WireDecoder].
func (m *logMessage) DecodeWire(encoded []byte) error {
	for _, budget := range m.budgets {
		if !budget.AllowN(time.Now(), len(encoded)) {
			m.overBudget = true
			return nil
		}
	}
	identifier, entries, err := cutFirstField(encoded)
	if err != nil {
		return err
	}
	node, _, err := cutFirstField(identifier)
	if err != nil {
		return err
	}
	var message alsv3.StreamAccessLogsMessage
	if err := proto.Unmarshal(entries, &message); err != nil {
		return err
	}
	m.failures = failuresIn(&message)
	m.node, err = decodeNode(node)
	return err
}

// serveLogs runs a stream on which an Envoy by itself logs its failures. Each of its workers has one for HTTP and one for TCP.
func (s *Server) serveLogs(stream grpc.ServerStream) error {
	if s.off {
		return status.Error(codes.Unimplemented, "reports are off")
	}
	ctx, budget := stream.Context(), rate.NewLimiter(logRate, logBurst)
	// A client that may not report must not use up the budget of those that may.
	message, err := receiveLogs(ctx, stream, budget)
	if err != nil {
		return endOfStream(err)
	}
	f, err := follow(ctx, s.cache, message.node)
	if err != nil {
		return endOfStream(err)
	}
	defer f.close()
	// The proxy is listed for its stream of LRS, and not for this.
	from := s.newReporter(f.peer, traffic.Basic)
	for err == nil {
		s.store.submit(submission{from: from, view: f.view.Load(), encoded: message.failures, decode: (*report.Report).Decode})
		if message, err = receiveLogs(ctx, stream, budget, s.logBytes); err == nil {
			err = f.update()
		}
	}
	return endOfStream(err)
}

// receiveLogs waits for the next message. Its error is io.EOF if none came in time.
func receiveLogs(ctx context.Context, stream grpc.ServerStream, budgets ...*rate.Limiter) (*logMessage, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, logIdleTime, io.EOF)
	defer cancel()
	message := &logMessage{budgets: budgets}
	if err := transport.Interruptibly(ctx, func(done chan<- error) { done <- transport.Unwrap(stream).RecvMsg(message) }); err != nil {
		return nil, err
	}
	if message.overBudget {
		return nil, errFlood
	}
	return message, nil
}

// failuresIn returns the encoded report of a message's failures. It counts the requests that reached no instance, as LRS
// counts all the others. LRS knows no routes or latency, so these go without too.
func failuresIn(message *alsv3.StreamAccessLogsMessage) string {
	var tally report.Tally
	for entry := range report.Entries(message) {
		if entry.Cause == "" {
			continue
		}
		tally.AddFailure(entry, 1)
		if !entry.Reached() {
			entry.Route, entry.Counts.Latency = "", traffic.Histogram{}
			tally.AddRequest(entry, 1)
		}
	}
	tallied := tally.Report()
	return string(tallied.Encode())
}
