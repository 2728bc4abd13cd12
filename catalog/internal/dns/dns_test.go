package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const refresh = 30 * time.Second

type reply struct {
	ips string
	err error
}

// scripted answers each lookup with the next reply that the test sends.
func scripted(replies <-chan reply) LookupFunc {
	return func(ctx context.Context, _, _ string) (ips []netip.Addr, err error) {
		select {
		case r := <-replies:
			for text := range strings.FieldsSeq(r.ips) {
				ips = append(ips, netip.MustParseAddr(text))
			}
			return ips, r.err
		case <-ctx.Done():
			return nil, &net.DNSError{IsTimeout: true}
		}
	}
}

func TestAnswerFollowsLookupsAndOutlivesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies := make(chan reply)
		var changes atomic.Int32
		cache := NewCache(scripted(replies), refresh, func(string) { changes.Add(1) })
		if answer := cache.Answer(t.Context(), "db.test"); !answer.Pending() {
			t.Fatalf("first answer is %v, want it pending", answer)
		}
		for i, step := range []struct {
			after   time.Duration
			reply   reply
			want    string
			changes int32
		}{
			{0, reply{err: &net.DNSError{IsNotFound: true}}, "{[] no such host}", 1},
			{retryInterval, reply{ips: "10.0.0.2 fd00::1 ::ffff:10.0.0.1 10.0.0.2"}, "{[10.0.0.1 10.0.0.2] }", 1},
			{refresh, reply{ips: "10.0.0.1 10.0.0.2"}, "{[10.0.0.1 10.0.0.2] }", 0},
			{refresh, reply{err: &net.DNSError{Err: "from port 1"}}, "{[10.0.0.1 10.0.0.2] the DNS server failed or cannot be reached}", 1},
			{retryInterval, reply{err: &net.DNSError{Err: "from port 2"}}, "{[10.0.0.1 10.0.0.2] the DNS server failed or cannot be reached}", 0},
			{retryInterval, reply{}, "{[10.0.0.1 10.0.0.2] no addresses}", 1},
			{retryInterval, reply{ips: "fd00::1"}, "{[fd00::1] }", 1},
		} {
			start := time.Now()
			replies <- step.reply
			synctest.Wait()
			got, changed := fmt.Sprint(cache.Answer(t.Context(), "db.test")), changes.Swap(0)
			if got != step.want || changed != step.changes || time.Since(start) != step.after {
				t.Errorf("step %d: got %s and %d changes after %s, want %+v", i, got, changed, time.Since(start), step)
			}
		}
	})
}

func TestSilentServerIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changed := make(chan string, 1)
		cache := NewCache(scripted(nil), refresh, func(host string) { changed <- host })
		cache.Answer(t.Context(), "db.test")
		if got := cache.Answer(t.Context(), <-changed); !strings.Contains(got.Failure, "in time") {
			t.Errorf("got %v, want a timeout", got)
		}
	})
}

func TestLookupsAreBoundedAndEndWithForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int32
		cache := NewCache(func(ctx context.Context, network, host string) ([]netip.Addr, error) {
			started.Add(1)
			return scripted(nil)(ctx, network, host)
		}, refresh, func(host string) { t.Errorf("%s changed, though it was forgotten before any answer", host) })
		for i := range 2 * parallelLookups {
			cache.Answer(t.Context(), fmt.Sprint("host", i))
		}
		synctest.Wait()
		if got := started.Load(); got != parallelLookups {
			t.Errorf("%d lookups are under way, want %d", got, parallelLookups)
		}
		for i := range 2 * parallelLookups {
			cache.Forget(fmt.Sprint("host", i))
		}
		cache.Wait()
	})
}
