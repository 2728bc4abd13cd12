package reports

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"sync/atomic"
	"time"

	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/transport"
)

// minInterval is the shortest that Envoy is asked to wait for its next report.
const minInterval = 100 * time.Millisecond

// loadStream is one stream of LRS.
type loadStream struct {
	wire     grpc.ServerStream
	follower *follower
	reporter *reporter
	// interval is the one that Envoy was last given, unless it was hurried.
	interval time.Duration
	// failing says that the last report had errors, and failingChanged has a value after that has changed.
	failing        atomic.Bool
	failingChanged chan struct{}
	// clusters is a hash of the names that Envoy was last asked for, and due is when it is to report next.
	clusters uint64
	due      time.Time
	// hurried says that it was last given a shorter interval than its own.
	hurried bool
	// open has the requests that were open at the last report, by a hash of their cluster and host. The store's lock guards it.
	open []openRequests
}

type openRequests struct{ host, count uint32 }

// serveLoad runs a stream of LRS.
func (s *Server) serveLoad(outer grpc.ServerStream) error {
	ctx, wire := outer.Context(), transport.Unwrap(outer)
	first := loadRequest{wantsNode: true}
	if err := transport.Interruptibly(ctx, func(done chan<- error) { done <- wire.RecvMsg(&first) }); err != nil {
		return endOfStream(err)
	}
	f, err := follow(ctx, s.cache, first.node)
	if err != nil {
		return endOfStream(err)
	}
	defer f.close()
	if s.off {
		// Envoy reports nothing until it is asked to. If the stream ended, it would open another every few seconds.
		<-ctx.Done()
		return context.Cause(ctx)
	}
	l := &loadStream{wire: wire, follower: f, reporter: s.newReporter(f.peer, traffic.Basic), failingChanged: make(chan struct{}, 1)}
	l.reporter.open()
	defer l.reporter.Close()
	// After a lost stream, the first request has the counts since the last report.
	l.submit(first.stats)
	first = loadRequest{}
	return endOfStream(l.run(ctx))
}

// endOfStream turns the end of a client's messages into no error.
func endOfStream(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// run reads reports, and asks anew when the clusters or the interval change.
func (l *loadStream) run(ctx context.Context) error {
	received := make(chan error, 1)
	// Each report has a new goroutine, since one that had read a report would keep the stack that it grew for that.
	receive := func() { received <- l.receive() }
	go receive()
	for err := l.restart(ctx); ; {
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case err = <-received:
			if err != nil {
				return err
			}
			go receive()
			l.due = time.Now().Add(l.interval)
			if l.hurried {
				err = l.ask(ctx, l.interval)
			}
		case <-l.failingChanged:
			if l.wantedInterval() != l.interval {
				err = l.restart(ctx)
			}
		case <-l.follower.changed:
			err = l.follower.update()
			// Each response starts Envoy's interval anew, so with the whole of it a run of changes would put off every report.
			if err == nil && hashOfNames(clustersOf(l.follower.view.Load())) != l.clusters {
				err = l.ask(ctx, max(time.Until(l.due), minInterval))
			}
		}
	}
}

// wantedInterval is long for a proxy of a large site in which nothing fails, since each report has Envoy's whole node. The
// log of failures does not wait for it.
func (l *loadStream) wantedInterval() time.Duration {
	if l.failing.Load() {
		return l.reporter.interval
	}
	return l.reporter.longestInterval()
}

// restart has Envoy begin the interval that is now wanted.
func (l *loadStream) restart(ctx context.Context) error {
	l.interval = l.wantedInterval()
	l.due = time.Now().Add(l.interval)
	return l.ask(ctx, l.interval)
}

// noteFailing records whether a report had errors.
func (l *loadStream) noteFailing(failing bool) {
	if was := l.failing.Swap(failing); was != failing {
		select {
		case l.failingChanged <- struct{}{}:
		default:
		}
	}
}

// ask asks for the load of the view's clusters by name. Asked for all, Envoy would drop the first counts of a new one.
func (l *loadStream) ask(ctx context.Context, interval time.Duration) error {
	clusters := clustersOf(l.follower.view.Load())
	l.clusters, l.hurried = hashOfNames(clusters), interval != l.interval
	response := &lrsv3.LoadStatsResponse{Clusters: clusters, LoadReportingInterval: durationpb.New(interval), ReportEndpointGranularity: true}
	return transport.Interruptibly(ctx, func(done chan<- error) { done <- l.wire.SendMsg(response) })
}

func clustersOf(view *cache.View) (names []string) {
	for _, cluster := range view.Sets[resource.Cluster] {
		if _, isService := view.TargetOf(cluster.Name); isService {
			names = append(names, cluster.Name)
		}
	}
	return names
}

var seed = maphash.MakeSeed()

func hashOfNames(names []string) (sum uint64) {
	for _, each := range names {
		sum += maphash.String(seed, each)
	}
	return sum
}

// receive waits for one report, and submits it.
func (l *loadStream) receive() error {
	var request loadRequest
	if err := l.wire.RecvMsg(&request); err != nil {
		return err
	}
	if !l.reporter.allowance.Allow() {
		return auth.LimitExceeded("it reports its load more than once a second")
	}
	l.submit(request.stats)
	return nil
}

func (l *loadStream) submit(stats string) {
	l.reporter.server.store.submit(submission{from: l.reporter, view: l.follower.view.Load(), encoded: stats, decode: l.decode})
}
