package reporter

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

// fakeAdmin has one host, and notes how the log of requests is sampled.
type fakeAdmin struct {
	mu           sync.Mutex
	begun        int
	flags, share string
	down         bool
}

func (a *fakeAdmin) call(_ context.Context, _, path string) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.down {
		return "", errors.New("refused")
	}
	if query, sets := strings.CutPrefix(path, "/runtime_modify?"); sets {
		values, err := url.ParseQuery(query)
		if share := values.Get(report.SampleKey(report.RequestLog)); share != "" {
			a.share = share
		}
		return "OK\n", err
	}
	return fmt.Sprintf("api::default_priority::max_requests::1024\napi::[::1]:80::rq_total::%d\napi::[::1]:80::health_flags::%s\n"+
		"~app::127.0.0.1:80::rq_total::%[1]d\n", a.begun, a.flags), nil
}

func (a *fakeAdmin) set(change func()) {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

func running(t *testing.T, admin *fakeAdmin, scenario func(*testing.T, *Reporter)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := New(admin.call, zap.NewNop())
		go r.Run(t.Context())
		synctest.Wait()
		scenario(t, r)
	})
}

func TestHostsCountFromTheLastReading(t *testing.T) {
	// An earlier relay has reported these.
	admin := &fakeAdmin{begun: 100}
	running(t, admin, func(t *testing.T, r *Reporter) {
		expect := func(when string, requests uint64, verdict report.Verdict) {
			t.Helper()
			want := report.Host{Address: netip.MustParseAddrPort("[::1]:80"), Verdict: verdict, Counts: traffic.Counts{Requests: requests}}
			if got := r.Take(t.Context()); !got.HasVerdicts || len(got.Clusters) != 1 || got.Clusters[0].Hosts[0] != want {
				t.Errorf("%s: the report is %+v", when, got)
			}
		}
		admin.set(func() { admin.begun = 103 })
		expect("at first", 3, report.InUse)
		admin.set(func() { admin.begun, admin.flags = 2, "/failed_active_hc/pending_active_hc" })
		expect("once the cluster has been replaced", 2, report.AwaitsCheck)
		admin.set(func() { admin.begun, admin.down = 7, true })
		if got := r.Take(t.Context()); got.HasVerdicts {
			t.Errorf("without Envoy's admin interface, the report is %+v", got)
		}
		admin.set(func() { admin.flags, admin.down = "/failed_active_hc/active_hc_timeout", false })
		expect("once that is back", 5, report.CheckTimesOut)
		time.Sleep(maxAge + time.Second)
		admin.set(func() { admin.begun, admin.flags = 9000, "/failed_outlier_check" })
		expect("after a long time with no server", 0, report.Ejected)
	})
}

func TestABusyLogIsSampledAndWeighed(t *testing.T) {
	admin := &fakeAdmin{}
	running(t, admin, func(t *testing.T, r *Reporter) {
		log := func(entries int, ended time.Time) {
			logs := &alsv3.StreamAccessLogsMessage_HTTPAccessLogEntries{}
			for range entries {
				logs.LogEntry = append(logs.LogEntry, &datav3.HTTPAccessLogEntry{CommonProperties: &datav3.AccessLogCommon{StartTime: timestamppb.New(ended)}})
			}
			r.AddLogs(report.RequestLog, &alsv3.StreamAccessLogsMessage{LogEntries: &alsv3.StreamAccessLogsMessage_HttpLogs{HttpLogs: logs}})
		}
		expect := func(requests uint64, sampled bool, share string) {
			t.Helper()
			time.Sleep(samplingPeriod)
			admin.set(func() {
				if admin.share != share {
					t.Errorf("Envoy is to send %s in a million, not %s", admin.share, share)
				}
			})
			if got := r.Take(t.Context()); got.Sampled != sampled || got.Clusters[0].Routes[0].Requests != requests {
				t.Errorf("the report is %+v, and is to have %d requests", got, requests)
			}
		}
		log(maxEntries, time.Now())
		expect(maxEntries, false, "1000000")
		log(3*maxEntries, time.Now())
		expect(3*maxEntries, false, "250000")
		// The first were logged before Envoy was told.
		log(5, time.Now().Add(-time.Second))
		log(10, time.Now())
		expect(45, true, "1000000")
	})
}
