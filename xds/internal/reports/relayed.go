package reports

import (
	"time"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
)

// OpenRelayed returns the receiver of the reports on a proxy's ADS stream, or nil if none are wanted of it.
func (s *Server) OpenRelayed(peer ads.Peer) ads.Reporter {
	if s.off || peer.ReportLevel != traffic.Full || peer.Kind.Proxyless {
		return nil
	}
	r := s.newReporter(peer, traffic.Full)
	r.open()
	return r
}

// Interval is how often the proxy is to report.
func (r *reporter) Interval() time.Duration { return r.interval }

// Submit queues a relay's report, unless they come too fast.
func (r *reporter) Submit(view *cache.View, encoded string) {
	if r.allowance.Allow() {
		r.server.store.submit(submission{from: r, view: view, encoded: encoded, decode: (*report.Report).Decode})
	}
}
