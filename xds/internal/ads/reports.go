package ads

import (
	"context"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/cache"
)

// Reporter receives the reports of traffic that a relay sends among its Envoy's requests. None of its methods waits.
type Reporter interface {
	// Interval is how often the relay is to report.
	Interval() time.Duration
	// Submit takes an encoded report, and the view that the proxy has been sent.
	Submit(view *cache.View, encoded string)
	Close()
}

// ReceiveReports has a function called for each stream, which returns nil if it wants no reports of that proxy. It must be
// called before the server serves.
func (s *Server) ReceiveReports(open func(Peer) Reporter) { s.openReporter = open }

// askForReports tells a relay to report, in the headers that go with the first response. It returns the function that ends that.
func (st *stream) askForReports() (stop func()) {
	if open := st.server.openReporter; open != nil {
		st.reporter = open(st.peer)
	}
	if st.reporter == nil {
		return func() {}
	}
	_ = st.wire.SetHeader(metadata.Pairs(report.IntervalHeader, st.reporter.Interval().String())) // Nothing has been sent yet.
	return st.reporter.Close
}

// submitReport passes a report on, if the stream was asked for them and has been sent a view.
func (st *stream) submitReport(encoded string) {
	var view *cache.View
	st.withSession(func(s *session) { view = s.view })
	if st.reporter != nil && view != nil {
		st.reporter.Submit(view, encoded)
	}
}

// Identify returns who the Envoy of a node says that it is, and the client that its ADS stream would start as. It is for the
// proxy's other streams.
func Identify(ctx context.Context, node *corev3.Node) (Peer, cache.Client, error) {
	if err := checkNode(node); err != nil {
		return Peer{}, cache.Client{}, err
	}
	peer := newPeer(ctx, node, false)
	return peer, clientOf(node).Sized(peer.Capacity), nil
}
