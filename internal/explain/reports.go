package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
)

const (
	// RecentWindow is the window in which a new fault shows, before the successes of a whole minute have passed out of view.
	RecentWindow = 10 * time.Second
	// failingShare is the share of requests that must fail for something to count as in trouble.
	failingShare = 0.05
	// missedErrors is how many errors, at their earlier rate, must have stayed away for a fault to count as over. With few
	// requests, a pause in the errors is mere chance: one as long as this happens once in twenty.
	missedErrors = 3
)

// Traffic is what proxies have sent to an instance lately. A retry counts as a request.
type Traffic struct {
	Requests      uint64  `json:"requests"`
	Errors        uint64  `json:"errors"`
	WindowSeconds float64 `json:"window_seconds"`
}

// Plus returns the sum of what two replicas know. Either may be nil.
func (t *Traffic) Plus(other *Traffic) *Traffic {
	if t == nil || other == nil {
		return cmp.Or(t, other)
	}
	return &Traffic{t.Requests + other.Requests, t.Errors + other.Errors, max(t.WindowSeconds, other.WindowSeconds)}
}

// Join returns the verdict of two replicas' proxies together. Where both count failed requests it adds those up, and otherwise its
// reason is that of the worse.
func (v Verdict) Join(other Verdict) Verdict {
	if v.State.Compare(other.State) < 0 {
		v, other = other, v
	}
	isPartial := other.State == StateOK || v.isPartial || other.isPartial
	if a, b := v.Failed, other.Failed; a.Errors > 0 && b.Errors > 0 {
		v = Failed{a.Requests + b.Requests, a.Errors + b.Errors, cmp.Or(a.Why, b.Why)}.verdict()
	} else if v.State == StateFailing && other.State == StateDegraded {
		isPartial = true
	}
	if isPartial && !v.isPartial && v.State.Compare(StateOK) > 0 {
		v.State, v.Reason, v.isPartial = StateDegraded, v.Reason+", at some replicas' proxies", true
	}
	v.Usable = v.Usable || other.Usable
	return v
}

// Reports judges services and instances by what proxies have reported. It is immutable.
type Reports struct {
	// Window covers [traffic.DefaultWindow], and recent [RecentWindow].
	Window traffic.Snapshot
	recent traffic.Snapshot
	// absent has the instances whose inbound sidecars are known not to be connected.
	absent map[InstanceKey]bool
	// unregistered lists the other names under which an address is reported: those of backends, and of a pool's members.
	unregistered map[string][]string
	// connected has the callers that still have a proxy here.
	connected map[traffic.Caller]bool
	// failures are by service, with the newest first.
	failures map[string][]traffic.Failure
}

// InstanceKey names an instance.
type InstanceKey struct{ Service, Source, Node, ID string }

// KeyOf returns the key of one of a service's instances.
func KeyOf(service *merged.Service, e *merged.Endpoint) InstanceKey {
	return InstanceKey{service.Name.String(), e.Source, e.Node, e.ID}
}

// NewReports takes the snapshots that it needs.
func NewReports(take func(traffic.Query) traffic.Snapshot, services []*merged.Service) *Reports {
	r := &Reports{Window: take(traffic.Query{}), unregistered: map[string][]string{}, failures: map[string][]traffic.Failure{}}
	r.connected = make(map[traffic.Caller]bool)
	for i := range r.Window.Proxies {
		r.connected[r.Window.Proxies[i].Caller] = true
	}
	registered := make(map[string]bool, len(services))
	for _, service := range services {
		registered[service.Name.String()] = true
	}
	hasErrors := slices.ContainsFunc(r.Window.Flows, func(f traffic.Flow) bool { return f.Errors > 0 })
	for i := range r.Window.Instances {
		in := &r.Window.Instances[i]
		hasErrors = hasErrors || in.Errors > 0
		if !registered[in.Service] {
			r.unregistered[in.Address] = append(r.unregistered[in.Address], in.Service)
		}
	}
	for _, f := range r.Window.Failures {
		r.failures[f.Service] = append(r.failures[f.Service], f)
	}
	if hasErrors {
		r.recent = take(traffic.Query{Window: RecentWindow})
	}
	return r
}

// WithAbsent returns the reports, with the instances whose inbound sidecars are known not to be connected.
func (r *Reports) WithAbsent(instances map[InstanceKey]bool) *Reports {
	r = new(*r)
	r.absent = instances
	return r
}

// isOngoing reports whether something that was last reported at some time still goes on.
func (r *Reports) isOngoing(last time.Time) bool {
	return !last.IsZero() && traffic.Failure{Last: last}.IsOngoing(r.Window.At)
}

// failingCounts returns the counts of the window in which a series does worst, if too many of its requests fail. They do until
// requests have gone on without errors for long enough, or else until the errors pass out of the window.
func (r *Reports) failingCounts(window, recent traffic.Series) (counts traffic.Counts, failing bool) {
	counts = window.Counts
	if recent.ErrorRate() > counts.ErrorRate() {
		counts = recent.Counts
	}
	perSecond := max(float64(window.Errors)/max(r.Window.WindowSeconds, 1), float64(recent.Errors)/max(r.recent.WindowSeconds, 1))
	recovered := !r.isOngoing(window.LastError) && perSecond*window.LastRequest.Sub(window.LastError).Seconds() >= missedErrors
	return counts, counts.ErrorRate() >= failingShare && !recovered
}

// Finding is all that reports say of one instance.
type Finding struct {
	Verdict
	// Traffic is nil if no proxy has said anything of it.
	Traffic *Traffic
	// Kind is the problem that it has, if any, and Trouble says that as a predicate with no numbers, which would keep changing.
	Kind    catalog.ProblemKind
	Trouble string
	// Cause is why its requests fail, if that is known. Share is the part of them that does.
	Cause traffic.Cause
	Share float64
	// Ejected says that some proxy has ejected it, whatever its Kind.
	Ejected bool
	// LastError is when an error was last reported, and LastSuccess when only successes were.
	LastError, LastSuccess time.Time
}

// Endpoint returns an instance's traffic, and the verdict on it. The traffic is nil if no proxy has reported on it.
func (r *Reports) Endpoint(service *merged.Service, e merged.Endpoint) (*Traffic, Verdict) {
	found := r.Judge(service, &e)
	return found.Traffic, found.Verdict
}

// Judge returns what is known of an instance, at its own address and at those that it has in backends.
func (r *Reports) Judge(service *merged.Service, e *merged.Endpoint) Finding {
	instance := Instance{Service: service.Name.String(), Source: e.Source, Node: e.Node, ID: e.ID, Dialled: Dialled(service, e)}
	for _, member := range memberships(service, e) {
		if member.Serving() && member.Check.Port != 0 {
			instance.Check = member.Check.String()
		}
	}
	return r.judge(instance)
}

// Suspects lists the addresses against which proxies have anything, so that no other instance need be judged.
func (r *Reports) Suspects() (addresses []string) {
	for i := range r.Window.Instances {
		if in := &r.Window.Instances[i]; in.Errors > 0 || in.Verdicts.CheckTimesOut+in.Verdicts.FailsCheck+in.Verdicts.Ejected > 0 {
			addresses = append(addresses, in.Address)
		}
	}
	return addresses
}

// namesOf lists the names under which proxies may have reported an instance.
func (r *Reports) namesOf(instance Instance) []string {
	names := []string{instance.Service}
	for _, address := range instance.Dialled {
		names = append(names, r.unregistered[address]...)
	}
	return lists.SortedSet(names)
}

func sumOf(snapshot traffic.Snapshot, names, addresses []string) (total traffic.Instance, known bool) {
	for _, name := range names {
		if part, found := snapshot.Instance(name, addresses...); found {
			total.Add(part.Series)
			total.Verdicts.Add(part.Verdicts)
			known = true
		}
	}
	return total, known
}

func (r *Reports) judge(instance Instance) (f Finding) {
	if instance.BehindGateways {
		return Finding{Verdict: Verdict{State: StateUnknown, Usable: true, Reason: "unknown: proxies here see only its gateways"}}
	}
	names := r.namesOf(instance)
	seen, known := sumOf(r.Window, names, instance.Dialled)
	recent, _ := sumOf(r.recent, names, instance.Dialled)
	if f.LastError = seen.LastError; known {
		f.Traffic = &Traffic{Requests: seen.Requests, Errors: seen.Errors, WindowSeconds: r.Window.WindowSeconds}
	}
	if seen.LastRequest.After(seen.LastError) {
		f.LastSuccess = seen.LastRequest
	}
	counts, failing := r.failingCounts(seen.Series, recent.Series)
	v, isAbsent := seen.Verdicts, r.absent[InstanceKey{instance.Service, instance.Source, instance.Node, instance.ID}]
	f.Ejected = v.Ejected > 0
	switch {
	case v.CheckTimesOut+v.FailsCheck > 0:
		f.setAside(catalog.ProblemCheckFailing, checkTrouble(v), v.CheckTimesOut+v.FailsCheck, v)
	case failing && (v.Ejected == 0 || r.isOngoing(seen.LastError)):
		f.fail(counts, r.whyFailing(names, instance.Dialled, counts), isAbsent)
	// Envoy turns to ejected instances when it has no others, and those requests may succeed.
	case v.Ejected > 0 && (v.InUse > 0 || !r.isOngoing(f.LastSuccess) || r.isOngoing(seen.LastError)):
		why := r.whyFailing(names, instance.Dialled, counts)
		f.Cause = why.Cause
		f.setAside(catalog.ProblemInstanceEjected, "is ejected after failed requests"+why.suffix(), v.Ejected, v)
	case isAbsent && !r.isOngoing(f.LastSuccess):
		f.Kind, f.Trouble = catalog.ProblemSidecarAbsent, "has a sidecar that is not connected"
		f.Verdict = Verdict{State: StateDegraded, Usable: v.InUse > 0, Reason: f.Trouble}
	default:
		f.Verdict = r.quietVerdict(instance, seen, known)
	}
	return f
}

func checkTrouble(v traffic.Verdicts) string {
	if v.CheckTimesOut > v.FailsCheck {
		return "does not answer its check in time"
	}
	return "fails its check"
}

// setAside records that some of the proxies keep requests from the instance.
func (f *Finding) setAside(kind catalog.ProblemKind, trouble string, against int, v traffic.Verdicts) {
	f.Kind, f.Trouble, f.Verdict = kind, trouble, Verdict{State: StateFailing, Reason: trouble}
	if v.InUse > 0 {
		f.Verdict = Verdict{State: StateDegraded, Usable: true, Reason: fmt.Sprintf("%s, at %d of %d proxies", trouble, against, v.Proxies())}
	}
}

// fail records that the instance gets requests, and that too many of them fail.
func (f *Finding) fail(counts traffic.Counts, why failureCause, sidecarIsAbsent bool) {
	if sidecarIsAbsent && why.IsConnectFailure() {
		why.words = "its sidecar is not connected, and takes no connections"
	}
	f.Kind, f.Trouble, f.Cause, f.Share = catalog.ProblemInstanceFailing, "keeps failing requests"+why.suffix(), why.Cause, counts.ErrorRate()
	f.Verdict = Failed{counts.Requests, counts.Errors, why.words}.verdict()
}

func (f Failed) verdict() Verdict {
	v := Verdict{State: StateFailing, Usable: true, Failed: f}
	switch {
	case f.Errors < f.Requests:
		v.State, v.Reason = StateDegraded, fmt.Sprintf("failed %d of its last %d requests", f.Errors, f.Requests)
	case f.Requests > 1:
		v.Reason = fmt.Sprintf("failed its last %d requests", f.Requests)
	default:
		v.Reason = "failed its last request"
	}
	v.Reason += failureCause{words: f.Why}.suffix()
	return v
}

// quietVerdict is that on an instance against which nothing is known.
func (r *Reports) quietVerdict(instance Instance, seen traffic.Instance, known bool) Verdict {
	inUse := seen.Verdicts.InUse > 0
	switch {
	case len(instance.Dialled) == 0:
		return Verdict{State: StateUnknown, Reason: "no proxy is given it"}
	case !known:
		return Verdict{State: StateUnknown, Reason: "unknown: no proxy reports on it"}
	case inUse && instance.Check != "":
		return Verdict{State: StateOK, Usable: true, Reason: "passes its check"}
	case seen.Requests > seen.Errors:
		return Verdict{State: StateOK, Usable: true, Reason: "takes requests"}
	case seen.Verdicts.AwaitsCheck > 0 && !inUse:
		return Verdict{State: StateUnknown, Reason: "awaits its first check"}
	}
	return Verdict{State: StateUnknown, Usable: inUse, Reason: "unknown: it has had no request lately"}
}

// Service returns how the requests for a service fare, as its callers see them.
func (r *Reports) Service(name string) State {
	isToIt := func(f traffic.Flow) bool { return f.Service == name }
	return r.stateOf(flowsTo(r.Window, name).Total(isToIt), flowsTo(r.recent, name).Total(isToIt))
}

// stateOf returns how some requests fare, given their counts in the default window and in the recent one.
func (r *Reports) stateOf(window, recent traffic.Series) State {
	switch counts, failing := r.failingCounts(window, recent); {
	case failing && counts.ErrorRate() == 1:
		return StateFailing
	case failing:
		return StateDegraded
	case window.Requests > window.Errors:
		return StateOK
	}
	return StateUnknown
}

// flowsTo returns a snapshot with only the flows to a service. Flows are sorted by their service.
func flowsTo(snapshot traffic.Snapshot, service string) traffic.Snapshot {
	first, _ := slices.BinarySearchFunc(snapshot.Flows, service, func(f traffic.Flow, name string) int { return cmp.Compare(f.Service, name) })
	end := first
	for end < len(snapshot.Flows) && snapshot.Flows[end].Service == service {
		end++
	}
	return traffic.Snapshot{Flows: snapshot.Flows[first:end]}
}
