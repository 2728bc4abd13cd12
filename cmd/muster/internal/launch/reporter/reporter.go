// Package reporter works out, beside one Envoy, the reports of its traffic that the relay sends to the servers. Envoy's
// logs give the requests of each route, their latency and their failures. Its admin interface gives the attempts at each
// host, and its verdict on that.
package reporter

import (
	"context"
	"net/http"
	"sync"
	"time"

	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"go.uber.org/zap"

	"github.com/muster/muster/internal/report"
)

const (
	// adminTimeout bounds one call of the admin interface.
	adminTimeout = 5 * time.Second
	// maxAge is the longest time whose counts are still sent, after an outage. More would show as a burst of traffic.
	maxAge = 30 * time.Second
	// pollPause is how many times as long as the last reading of the hosts took must pass before the next. Envoy's main
	// thread does that work, and it grows with their number.
	pollPause = 10
)

// Admin calls Envoy's admin interface, and returns the body of a 200.
type Admin func(ctx context.Context, method, path string) (string, error)

// Reporter sums up the traffic of one Envoy. It is safe for concurrent use.
type Reporter struct {
	admin  Admin
	logger *zap.Logger

	// polling guards what is known of the hosts. It is held while Envoy is asked, and is taken before mu.
	polling  sync.Mutex
	hosts    hosts
	nextPoll time.Time
	// hasVerdicts says that the last reading succeeded, and warned that a failure has been logged since.
	hasVerdicts, warned bool

	mu       sync.Mutex
	tally    report.Tally
	since    time.Time
	sampled  bool
	samplers map[string]*sampler
}

// New returns a reporter that has seen no traffic.
func New(admin Admin, logger *zap.Logger) *Reporter {
	samplers := map[string]*sampler{report.FailureLog: newSampler(), report.RequestLog: newSampler()}
	return &Reporter{admin: admin, logger: logger, since: time.Now(), samplers: samplers}
}

// Run keeps Envoy's logs within their budget until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	// An Envoy that outlived an earlier relay has counts that were reported then. A new one does not answer yet, or has no hosts.
	r.polling.Lock()
	if page, err := r.call(ctx, http.MethodGet, "/clusters"); err == nil && r.hosts == nil {
		r.hosts = parseHosts(page)
	}
	r.polling.Unlock()
	for ticks := time.Tick(samplingPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			r.adjustSampling(ctx)
		}
	}
}

func (r *Reporter) call(ctx context.Context, method, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	return r.admin(ctx, method, path)
}

// AddLogs counts one message of the named log.
func (r *Reporter) AddLogs(log string, message *alsv3.StreamAccessLogsMessage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sampler := r.samplers[log]
	if sampler == nil {
		return
	}
	for entry := range report.Entries(message) {
		weight := sampler.weigh(entry.End)
		// Each log has some of the other's entries. A failure counts only from its own, where it is seldom sampled.
		if failed := entry.Cause != ""; failed != (log == report.FailureLog) {
			continue
		}
		r.sampled = r.sampled || weight > 1
		r.tally.AddRequest(entry, weight)
		if entry.Cause != "" {
			r.tally.AddFailure(entry, weight)
		}
	}
}

// Take returns the report of what has happened since the last.
func (r *Reporter) Take(ctx context.Context) report.Report {
	r.polling.Lock()
	defer r.polling.Unlock()
	before := r.hosts
	r.poll(ctx)

	r.mu.Lock()
	tally, sampled, outdated := r.tally, r.sampled, time.Since(r.since) > maxAge
	r.tally, r.sampled, r.since = report.Tally{}, false, time.Now()
	r.mu.Unlock()
	if outdated {
		tally, before = report.Tally{}, r.hosts
	}
	r.hosts.addTo(&tally, before)
	taken := tally.Report()
	taken.Sampled, taken.HasVerdicts = sampled, r.hasVerdicts
	return taken
}

// poll reads the hosts anew, unless that was too costly too recently.
func (r *Reporter) poll(ctx context.Context) {
	start := time.Now()
	if start.Before(r.nextPoll) {
		return
	}
	page, err := r.call(ctx, http.MethodGet, "/clusters")
	r.nextPoll, r.hasVerdicts = start.Add(min(pollPause*time.Since(start), maxAge)), err == nil
	if err == nil {
		r.hosts, r.warned = parseHosts(page), false
	} else if ctx.Err() == nil && !r.warned {
		r.warned = true
		r.logger.Warn("cannot read Envoy's hosts, so reports have no counts or verdicts by instance", zap.Error(err))
	}
}
