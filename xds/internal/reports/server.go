package reports

import (
	"sync/atomic"
	"time"

	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	lrsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/transport"
)

const (
	// The first promptProxies of a server report every promptInterval, and any more at slowInterval.
	promptProxies  = 200
	promptInterval = 5 * time.Second
	slowInterval   = 10 * time.Second
	// calmInterval takes the place of slowInterval in LRS, while a proxy has no errors.
	calmInterval = traffic.Step
	// A proxy may send reportBurst reports at once, and then one a second.
	reportBurst = 4
)

// Server receives reports. It is safe for concurrent use.
type Server struct {
	store *store
	cache *cache.Cache
	off   bool
	// prompt counts the proxies that report every promptInterval.
	prompt atomic.Int32
	// logBytes is the budget that all streams of logs share.
	logBytes *rate.Limiter
}

// Register adds the services by which an Envoy reports to a server that has [ads.Codec]. If reports are off, they ask for
// none and take none.
func Register(on *transport.Server, c *cache.Cache, off bool) *Server {
	s := &Server{store: newStore(c.DestinationOf, traffic.Now), cache: c, off: off, logBytes: rate.NewLimiter(allLogsRate, allLogsBurst)}
	if off {
		c.DisableReports()
	}
	// The messages are not all the generated ones, so the generated handlers cannot be used.
	register := func(service grpc.ServiceDesc, serve func(grpc.ServerStream) error) {
		method := service.Streams[0]
		method.Handler = func(_ any, stream grpc.ServerStream) error { return serve(stream) }
		service.Streams = []grpc.StreamDesc{method}
		on.RegisterAuxiliary(&service)
	}
	register(lrsv3.LoadReportingService_ServiceDesc, s.serveLoad)
	register(alsv3.AccessLogService_ServiceDesc, s.serveLogs)
	return s
}

// Snapshot returns what has been reported, given the open streams of xDS.
func (s *Server) Snapshot(q traffic.Query, streams []ads.Status) traffic.Snapshot {
	snapshot := s.store.snapshot(q, streams)
	snapshot.Off = s.off
	return snapshot
}

// reporter is one stream of reports.
type reporter struct {
	server *Server
	// These are what the proxy says that it is.
	id, node, fleet, address string
	kind                     *cache.Kind
	level                    traffic.Level
	interval                 time.Duration
	allowance                *rate.Limiter

	// The store's lock guards the rest, which is as of the last report.
	view                 *cache.View
	lastReport           time.Time
	sampled, hasVerdicts bool
	// verdicts has the instances that the proxy does not use.
	verdicts map[instanceKey]report.Verdict
}

func (s *Server) newReporter(peer ads.Peer, level traffic.Level) *reporter {
	return &reporter{
		server: s, id: peer.ID, node: peer.Identity.Node, fleet: peer.Identity.Gateway, address: peer.Address, kind: peer.Kind, level: level,
	}
}

// open gives a reporter its interval, and lists it among the proxies until it is closed.
func (r *reporter) open() {
	r.interval, r.allowance = promptInterval, rate.NewLimiter(1, reportBurst)
	if r.server.prompt.Add(1) > promptProxies {
		r.server.prompt.Add(-1)
		r.interval = slowInterval
	}
	r.server.store.list(r, true)
}

// Close ends a reporter that was opened. Its counts stay, and its verdicts go.
func (r *reporter) Close() {
	if r.interval == promptInterval {
		r.server.prompt.Add(-1)
	}
	r.server.store.list(r, false)
}

func (r *reporter) callerIn(view *cache.View) traffic.Caller {
	return cache.CallerOf(r.kind, r.fleet, view.Sidecar, view.GatewayKind)
}

func (r *reporter) longestInterval() time.Duration {
	if r.level == traffic.Basic && r.interval == slowInterval {
		return calmInterval
	}
	return r.interval
}

// isReporting allows for one report that is lost, and the next being late.
func (r *reporter) isReporting(now time.Time) bool {
	return now.Sub(r.lastReport) <= 2*max(r.longestInterval(), slowInterval)+promptInterval
}

func (r *reporter) addVerdict(on instanceKey, verdict report.Verdict) {
	if r.verdicts == nil {
		r.verdicts = map[instanceKey]report.Verdict{}
	}
	r.verdicts[on] = max(r.verdicts[on], verdict)
}
