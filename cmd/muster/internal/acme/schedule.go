package acme

import (
	"cmp"
	"time"

	"github.com/muster/muster/catalog"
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

// Let's Encrypt allows a name a burst of failed validations, and then one in each interval.
const (
	refusalBurst    = 5
	refusalInterval = 12 * time.Minute
)

// followedBy returns the failure with one more order that has failed.
func (f failure) followedBy(at time.Time, cause string, refused bool) failure {
	next := failure{Count: f.Count + 1, At: at, Cause: cause, Refused: refused, ForgivenAt: f.ForgivenAt}
	if refused {
		next.ForgivenAt = later(f.ForgivenAt, at).Add(refusalInterval)
	}
	return next
}

// retryAt returns when the next order may follow. A failure from before the settings were last taken in, at since, waits no
// longer than a first one, unless that would be more refusals than Let's Encrypt allows.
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
	return later(f.At.Add(min(pause, longest)), f.ForgivenAt.Add(-(refusalBurst-1)*refusalInterval))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// allowance counts the certificates that tags have caused one resolver to order in the last day. It is taken from the
// records, so it holds for all replicas together and across restarts.
type allowance struct {
	limit, namespaceLimit, used int
	byService, byNamespace      map[string]int
}

// newAllowance returns a resolver's allowance. No service gets more than half, and none of several namespaces more than three
// quarters, so that one cannot use up the others' share.
func newAllowance(r *resolver, hasSeveralNamespaces bool, records map[string]*record, now time.Time) *allowance {
	a := &allowance{limit: r.DailyOrders(), namespaceLimit: r.DailyOrders(), byService: map[string]int{}, byNamespace: map[string]int{}}
	if hasSeveralNamespaces {
		a.namespaceLimit -= a.limit / 4
	}
	for _, each := range records {
		if each.scope == r.scope && each.Resolver == r.Name && each.Service != "" && now.Sub(each.Created) < day {
			a.count(each.Service)
		}
	}
	return a
}

func namespaceOf(service string) string { return catalog.ParseServiceName(service, "").Namespace }

func (a *allowance) count(service string) {
	a.used++
	a.byService[service]++
	a.byNamespace[namespaceOf(service)]++
}

// take counts one more order if there is room for it.
func (a *allowance) take(service string) bool {
	if a.used >= a.limit || a.byService[service] >= (a.limit+1)/2 || a.byNamespace[namespaceOf(service)] >= a.namespaceLimit {
		return false
	}
	a.count(service)
	return true
}
