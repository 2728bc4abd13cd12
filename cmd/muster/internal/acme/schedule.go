package acme

import (
	"cmp"
	"time"
)

const day = 24 * time.Hour

// renewAt returns when an issued certificate is to be renewed: when the CA has asked, or else after two thirds of its life.
// Whatever the CA asks, a certificate is neither ordered in a loop nor left to expire.
func (r *record) renewAt() time.Time {
	start, end := r.certificate.NotBefore, r.certificate.NotAfter
	life := end.Sub(start)
	at := cmp.Or(r.Renewal.At, start.Add(life*2/3))
	if latest := end.Add(-life / 10); at.After(latest) {
		at = latest
	}
	if earliest := r.Obtained.Add(max(min(life/3, time.Hour), 2*time.Second)); at.Before(earliest) {
		at = earliest
	}
	return at
}

// retryAt returns when the next order may follow. The pauses after refusals keep within Let's Encrypt's five failed
// validations an hour. A failure from before the settings were last taken in, at since, waits no longer than a first one.
func (f failure) retryAt(since time.Time) time.Time {
	if f.Count == 0 {
		return time.Time{}
	}
	pause, longest := 5*time.Second, 15*time.Minute
	if f.Refused {
		pause, longest = time.Minute, 6*time.Hour
	}
	for i := 1; i < f.Count && pause < longest && f.At.After(since); i++ {
		pause *= 3
	}
	return f.At.Add(min(pause, longest))
}

// allowance counts the certificates that tags have caused one resolver to order in the last day. It is taken from the
// records, so it holds for all replicas together and across restarts.
type allowance struct {
	limit, used int
	byService   map[string]int
}

func newAllowance(r *resolver, records map[string]*record, now time.Time) *allowance {
	a := &allowance{limit: r.DailyOrders(), byService: map[string]int{}}
	for _, each := range records {
		if each.scope == r.scope && each.Resolver == r.Name && each.Service != "" && now.Sub(each.Created) < day {
			a.used++
			a.byService[each.Service]++
		}
	}
	return a
}

// take counts one more order if there is room for it. No service gets more than half, so that one cannot use up the others' share.
func (a *allowance) take(service string) bool {
	if a.used >= a.limit || a.byService[service] >= (a.limit+1)/2 {
		return false
	}
	a.used++
	a.byService[service]++
	return true
}
