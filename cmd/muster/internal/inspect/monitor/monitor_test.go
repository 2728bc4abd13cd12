package monitor

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
)

// site is a server with one service, api, and a clock that the test moves.
type site struct {
	*testing.T
	*Monitor
	logs    *observer.ObservedLogs
	now     time.Time
	service *merged.Service
	unused  bool
	proxies []Proxy
	// report returns what proxies say at the present time.
	report func() traffic.Snapshot
}

var api = catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "api"}

// newSite returns a site whose instances have been there for some time.
func newSite(t *testing.T, endpoints ...merged.Endpoint) *site {
	core, logs := observer.New(zap.InfoLevel)
	own := []netip.AddrPort{netip.MustParseAddrPort("10.0.9.1:18000")}
	s := &site{T: t, Monitor: New(zap.New(core), own), logs: logs, now: time.Unix(1e9, 0), report: func() traffic.Snapshot { return traffic.Snapshot{} }}
	s.register(endpoints...)
	s.pass(time.Second)
	return s
}

func (s *site) register(endpoints ...merged.Endpoint) {
	s.service = &merged.Service{Name: api, Source: "consul", Endpoints: endpoints}
}

// pass lets time go by, with an observation each second. It returns every kind of problem that there was in that time.
func (s *site) pass(d time.Duration) (kinds string) {
	for range d / time.Second {
		s.now = s.now.Add(time.Second)
		var services []*merged.Service
		if s.service != nil {
			services = append(services, s.service)
		}
		snapshot := s.report()
		snapshot.At, snapshot.WindowSeconds = s.now, 60
		s.Observe(Observation{
			At: s.now, Services: services, Proxies: s.proxies, Used: func() map[string]bool { return map[string]bool{"api": !s.unused} },
			Reports: explain.NewReports(func(traffic.Query) traffic.Snapshot { return traffic.Merge(snapshot) }, services),
		})
		for _, p := range s.Result().Problems {
			if !strings.Contains(kinds, string(p.Kind)) {
				kinds += string(p.Kind)
			}
		}
	}
	return kinds
}

func (s *site) expectQuiet(d time.Duration) {
	s.Helper()
	if kinds := s.pass(d); kinds != "" {
		s.Fatalf("there was a problem of kind %s; now there are %v", kinds, s.Result().Problems)
	}
}

// expectAfter wants, after some time, one problem that has all of some texts, or none if there are no texts.
func (s *site) expectAfter(d time.Duration, texts ...string) {
	s.Helper()
	s.pass(d)
	problems := s.Result().Problems
	if len(problems) != min(len(texts), 1) {
		s.Fatalf("the problems are %v, want %q", problems, texts)
	}
	for _, text := range texts {
		if !strings.Contains(fmt.Sprint(problems), text) {
			s.Fatalf("the problems are %v, want %q", problems, text)
		}
	}
}

func healthy(n int) merged.Endpoint {
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}), 80)
	return merged.Endpoint{ID: fmt.Sprint("api-", n), Source: "consul", Health: catalog.Passing, Dial: []netip.AddrPort{address}}
}

func critical(n int, fault merged.Fault) merged.Endpoint {
	return merged.Endpoint{
		ID: fmt.Sprint("api-", n), Source: "consul", Health: catalog.Critical, Fault: fault, Reason: `check "up" is critical`, CheckOutput: "no database",
	}
}

// failing returns reports, one every 5 s, in which some instances fail half their requests until a time, for a cause.
func (s *site) failing(until time.Time, cause traffic.Cause, instances ...int) func() traffic.Snapshot {
	return func() (snapshot traffic.Snapshot) {
		last := s.now.Truncate(5 * time.Second)
		series := traffic.Series{Counts: traffic.Counts{Requests: 100, Errors: 50}, LastRequest: last, LastError: last}
		if cause.IsConnectFailure() || cause == traffic.NoInstance {
			series.Errors = series.Requests
		}
		if last.After(until) {
			series.LastError = until.Truncate(5 * time.Second)
		}
		failure := traffic.Failure{FailureKey: traffic.FailureKey{Service: "api", Cause: cause}, Last: series.LastError}
		for _, n := range instances {
			address := healthy(n).Dial[0].String()
			snapshot.Instances = append(snapshot.Instances, traffic.Instance{Service: "api", Address: address, Series: series})
			failure.Samples = append(failure.Samples, traffic.Sample{Instance: address, Status: 500})
		}
		snapshot.Failures = append(snapshot.Failures, failure)
		return snapshot
	}
}

func TestAServiceWithNothingServingIsAProblemUntilItIsBack(t *testing.T) {
	s := newSite(t, healthy(1))
	s.register(critical(1, merged.FailsCheck))
	s.expectQuiet(settleTime)
	s.expectAfter(time.Second, "nothing_serving", "error", `check "up" is critical, with the output: no database`, "read that instance's log")
	s.register(healthy(1))
	s.expectAfter(time.Second)
	if logged := fmt.Sprint(s.logs.All()); !strings.Contains(logged, "is critical") || strings.Contains(logged, "no database") {
		t.Errorf("the log should name the check, and not quote it: %s", logged)
	}
}

func TestOrdinaryLifeIsNoProblem(t *testing.T) {
	s := newSite(t, healthy(1))
	// A deploy stops the only instance, and the next takes a while to pass its check.
	s.register(critical(1, merged.Unregistered))
	s.expectQuiet(20 * time.Second)
	s.register(critical(2, merged.FailsCheck))
	s.expectQuiet(30 * time.Second)
	// It passes before it listens, and one burst of requests fails later on.
	s.register(healthy(2))
	s.report = s.failing(s.now.Add(time.Hour), traffic.ConnectRefused, 2)
	s.expectQuiet(20 * time.Second)
	s.report = func() traffic.Snapshot { return traffic.Snapshot{} }
	s.expectQuiet(time.Minute)
	s.report = s.failing(s.now, traffic.UpstreamError, 2)
	s.expectQuiet(time.Minute)
	// It is put in maintenance, and then scaled to zero.
	s.register(merged.Endpoint{ID: "api-2", Health: catalog.Maintenance})
	s.expectQuiet(5 * time.Minute)
	s.register()
	s.expectQuiet(5 * time.Minute)
	// That is a problem only once requests fail for it.
	s.report = s.failing(s.now.Add(time.Hour), traffic.NoInstance)
	s.expectAfter(10*time.Second, "it has no instance")
}

func TestAnInstanceThatNeverStartsIsAProblem(t *testing.T) {
	s := newSite(t)
	s.register(critical(1, merged.Unregistered))
	s.expectAfter(startTime+time.Second, "ask its scheduler")
}

func TestAServiceThatNothingLeadsToIsAtMostAWarning(t *testing.T) {
	s := newSite(t, healthy(1))
	s.unused = true
	s.register(critical(1, merged.Down))
	s.expectQuiet(5 * time.Minute)
	s.register(critical(1, merged.FailsCheck))
	s.expectAfter(10*time.Second, "nothing_serving", "warning")
}

func TestAHoldThatRunsOutLeavesAProblem(t *testing.T) {
	held := healthy(1)
	held.Held = true
	s := newSite(t, held)
	s.service = nil
	s.expectAfter(10*time.Minute, "the hold on that has run out")
	s.Release()
	s.expectAfter(time.Second)

	s = newSite(t, held)
	s.Release()
	s.register()
	s.expectQuiet(time.Minute)
}

func TestAFailingInstanceIsAProblemWhileItFails(t *testing.T) {
	s := newSite(t, healthy(1), healthy(2))
	s.report = s.failing(s.now.Add(time.Minute), traffic.UpstreamError, 2)
	s.expectAfter(10*time.Second, "instance api-2", "instance_failing", "it keeps failing requests: the instance answered 500", "muster drain")
	s.expectAfter(50*time.Second, "instance_failing")
	s.expectAfter(13 * time.Second)
}

func TestAPauseInFewErrorsIsNoRecovery(t *testing.T) {
	s := newSite(t, healthy(1))
	s.report = func() traffic.Snapshot {
		series := traffic.Series{Counts: traffic.Counts{Requests: 9, Errors: 3}, LastRequest: s.now, LastError: s.now.Truncate(20 * time.Second)}
		return traffic.Snapshot{Instances: []traffic.Instance{{Service: "api", Address: "10.0.0.1:80", Series: series}}}
	}
	s.expectAfter(5*time.Minute, "instance_failing", "error")
	if ended := s.logs.FilterMessage("problem ended").Len(); ended > 0 {
		t.Errorf("it ended %d times", ended)
	}
}

func TestAFaultThatComesAndGoesIsLoggedTwice(t *testing.T) {
	s := newSite(t, healthy(1), healthy(2), healthy(3), healthy(4), healthy(5))
	for range 20 {
		s.report = s.failing(s.now.Add(15*time.Second), traffic.Timeout, 1, 2, 3, 4, 5)
		s.expectAfter(15*time.Second, "instance api-1, and 4 more like it", "timed out")
		s.pass(45 * time.Second)
	}
	s.expectAfter(time.Second, "comes and goes", "warning")
	s.expectAfter(calmTime)
	if begun, ended := s.logs.FilterMessage("problem").Len(), s.logs.FilterMessage("problem ended").Len(); begun != 2 || ended != 2 {
		t.Errorf("it was logged as begun %d times, and as ended %d times", begun, ended)
	}
}

func TestAnInstanceThatIsSetAsideIsAnErrorOnlyIfNoOtherServes(t *testing.T) {
	s := newSite(t, healthy(1), healthy(2))
	s.report = func() traffic.Snapshot {
		return traffic.Snapshot{Instances: []traffic.Instance{{Service: "api", Address: "10.0.0.1:80", Verdicts: traffic.Verdicts{Ejected: 2}}}}
	}
	s.expectAfter(6*time.Second, "instance_ejected", "warning")
	s.register(healthy(1))
	s.report = func() traffic.Snapshot {
		return traffic.Snapshot{Instances: []traffic.Instance{{Service: "api", Address: "10.0.0.1:80", Verdicts: traffic.Verdicts{FailsCheck: 2}}}}
	}
	s.expectAfter(time.Second, "check_failing", "error", "it fails its check")
}

func TestADeadInstanceStaysAProblemWhenEnvoyTriesItAgain(t *testing.T) {
	s := newSite(t, healthy(1), healthy(2))
	dead := traffic.Instance{Service: "api", Address: "10.0.0.1:80", Verdicts: traffic.Verdicts{Ejected: 1}}
	s.report = func() traffic.Snapshot { return traffic.Snapshot{Instances: []traffic.Instance{dead}} }
	s.expectAfter(time.Minute, "instance_ejected")
	// Its earlier errors have left the window, and two more eject it again.
	dead.Series = traffic.Series{Counts: traffic.Counts{Requests: 2, Errors: 2, ConnectFailures: 2}, LastRequest: s.now, LastError: s.now}
	s.expectAfter(time.Second, "connections to it fail")
}

func TestASidecarIsAbsentOnlyWhereThisServerCanTell(t *testing.T) {
	const (
		sole     = `{"launch":{},"sole_xds_addr":"10.0.9.1:18000"}`
		balanced = `{"launch":{},"sole_xds_addr":"10.0.9.100:18000"}`
		several  = `{"launch":{}}`
	)
	withSidecar := func(connect bool) *site {
		s := newSite(t, healthy(1))
		s.service = new(*s.service)
		s.service.Connect = connect
		s.service.Sidecars = []merged.Sidecar{{
			SidecarKey: merged.SidecarKey{Service: api, ProxyID: "api-1"}, Source: "consul", InstanceID: "api-1", Inbound: &merged.Inbound{},
		}}
		return s
	}
	leave := func(s *site, record string) {
		s.proxies = []Proxy{{Sidecar: &s.service.Sidecars[0], LaunchRecord: record}}
		s.expectQuiet(time.Second)
		s.proxies = nil
		s.expectQuiet(reconnectTime)
	}

	s := withSidecar(false)
	leave(s, sole)
	s.expectAfter(time.Second, "sidecar_absent", "has disconnected from this server")
	s.proxies = []Proxy{{Sidecar: &s.service.Sidecars[0], LaunchRecord: sole}}
	s.expectAfter(time.Second)

	// One that may have gone to another replica is only listed, until its callers cannot reach it.
	s = withSidecar(false)
	leave(s, several)
	s.expectQuiet(time.Hour)
	if listed := s.Result().Unconnected; len(listed) != 1 || !listed[0].Expected {
		t.Errorf("the unconnected sidecars are %+v", listed)
	}
	s.report = s.failing(s.now.Add(time.Hour), traffic.ConnectRefused, 1)
	if kinds := s.pass(10 * time.Second); !strings.Contains(kinds, "sidecar_absent") || !strings.Contains(fmt.Sprint(s.Result()), "its sidecar is not connected") {
		t.Errorf("the problems are %v", s.Result().Problems)
	}

	// Behind a load balancer's IP there may be other replicas too.
	s = withSidecar(false)
	s.proxies = []Proxy{{LaunchRecord: balanced}}
	s.expectQuiet(time.Hour)
	leave(s, balanced)
	s.expectQuiet(time.Hour)

	// One that has never connected has a minute to start. If it is Connect's, Consul's own xDS server may have it.
	s = withSidecar(false)
	s.proxies = []Proxy{{LaunchRecord: sole}}
	s.expectQuiet(startTime)
	s.expectAfter(time.Second, "has not connected to this server")
	s = withSidecar(true)
	s.proxies = []Proxy{{LaunchRecord: sole}}
	s.expectQuiet(time.Hour)
}
