package reporter

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/muster/muster/internal/report"
)

const (
	// A log may have up to maxEntries in each samplingPeriod. Beyond that, Envoy is told to send only a random part.
	samplingPeriod = 5 * time.Second
	maxEntries     = 10_000
	maxOneIn       = 1 << 10
)

// sampler knows what part of one log Envoy sends.
type sampler struct {
	// Envoy sends one entry in oneIn, and sent one in earlier before the time changed.
	oneIn, earlier uint64
	changed        time.Time
	// applied says that Envoy has been told. An earlier relay may have left it another value.
	applied bool
	// entries is how many the log would have had in this period.
	entries uint64
}

func newSampler() *sampler { return &sampler{oneIn: 1, earlier: 1} }

// weigh returns how many entries the one stands for that ended at a time. Envoy keeps entries for up to a second.
func (s *sampler) weigh(end time.Time) uint64 {
	weight := s.oneIn
	if end.Before(s.changed) {
		weight = s.earlier
	}
	s.entries += weight
	return weight
}

// endPeriod returns the sampling that would have kept the period within its budget, and begins the next.
func (s *sampler) endPeriod() (oneIn uint64) {
	for oneIn = 1; s.entries > oneIn*maxEntries && oneIn < maxOneIn; {
		oneIn *= 2
	}
	s.entries = 0
	return oneIn
}

// adjustSampling sets each log's sampling by its last period. It repeats any but the default, which an Envoy that has
// restarted has lost.
func (r *Reporter) adjustSampling(ctx context.Context) {
	for log, s := range r.samplers {
		r.mu.Lock()
		oneIn := s.endPeriod()
		isDefault := s.applied && oneIn == 1 && s.oneIn == 1
		r.mu.Unlock()
		if isDefault {
			continue
		}
		setting := url.Values{report.SampleKey(log): {strconv.FormatUint(report.SampleAll/oneIn, 10)}}
		if _, err := r.call(ctx, http.MethodPost, "/runtime_modify?"+setting.Encode()); err != nil {
			continue // Envoy samples as before, and the next period tries again.
		}
		r.mu.Lock()
		s.earlier, s.oneIn, s.changed, s.applied = s.oneIn, oneIn, time.Now(), true
		r.mu.Unlock()
	}
}
