package e2e

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// diagnosed is written apart from the product's types, so that a renamed JSON field fails a test.
type diagnosed struct {
	State   string `json:"state"`
	Summary string `json:"summary"`
	Request struct {
		Arrivals []struct {
			Failures []reportedFailure `json:"failures"`
		} `json:"arrivals"`
	} `json:"request"`
	Call struct {
		Failures []reportedFailure `json:"failures"`
	} `json:"call"`
}

type reportedFailure struct {
	Cause   string `json:"cause"`
	Ongoing bool   `json:"ongoing"`
}

// ongoing lists the causes that proxies still report.
func (d diagnosed) ongoing() (causes []string) {
	failures := d.Call.Failures
	for _, arrival := range d.Request.Arrivals {
		failures = append(failures, arrival.Failures...)
	}
	for _, f := range failures {
		if f.Ongoing {
			causes = append(causes, f.Cause)
		}
	}
	return causes
}

// failureCase is one way in which requests fail.
type failureCase struct {
	name, question string
	request        rig.Request
	// words are in the headline while it lasts. reported is the cause that proxies give, if they see it.
	words, reported string
	// subject and kind are those of its problem, if it is one.
	subject, kind string
}

// faultyStage has a service for each way to fail, all at once, behind one gateway and three sidecars.
type faultyStage struct {
	server                   *rig.Server
	web, secure              edge
	catalogFile, certificate string
	mended                   atomic.Bool
	healthy, checked         *rig.Backend
	// The ports of instances, and of sidecars.
	erring, slow, dead, auth, vault, lonely, upstream int
	authority                                         *rig.Certificates
}

const faultyConfig = `
files: [%q]
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %q}, {name: secure, address: %q, protocol: https}]
    certificates: [{cert_file: %q}]
`

func startFaultyStage(t *testing.T) *faultyStage {
	t.Helper()
	s := &faultyStage{
		web: newEdge(t), secure: newEdge(t), healthy: rig.StartBackend(t, "healthy"), checked: rig.StartBackend(t, "checked"),
		dead: rig.FreePort(t), auth: rig.FreePort(t), vault: rig.FreePort(t), lonely: rig.FreePort(t), upstream: rig.FreePort(t),
		authority: rig.NewCertificates(t, "secure.test"),
	}
	s.checked.SetHealthy(false)
	serve := func(misbehave http.HandlerFunc) int {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !s.mended.Load() && r.URL.Path != "/fine" {
				misbehave(w, r)
			}
		}))
		t.Cleanup(server.Close)
		return rig.Port(server.Listener.Addr().String())
	}
	s.erring = serve(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	s.slow = serve(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s.catalogFile = rig.WriteFile(t, "catalog.yaml", s.catalog())
	s.certificate = rig.WriteFile(t, "edge.pem", rig.NewCertificates(t, "other.test").Combined(t))
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(faultyConfig, s.catalogFile, s.web, s.secure, s.certificate))
	s.server = rig.Serve(t, "--config", config, newBuiltInCA(t).flag())
	return s
}

func (s *faultyStage) catalog() string {
	text := "services:\n"
	add := func(name string, port int, instanceKeys string, tags ...string) {
		text += fmt.Sprintf("  - {name: %s, tags: [%s], instances: [{id: %[1]s-1, address: 127.0.0.1, port: %[3]d%[4]s}]}\n",
			name, strings.Join(tags, ", "), port, instanceKeys)
	}
	whileBroken := func(broken, mended string) string {
		if s.mended.Load() {
			return mended
		}
		return broken
	}
	add("unrouted", s.healthy.Port, "", "muster.host=unrouted.test", whileBroken("muster.path=api", "muster.path=/"))
	add("empty", s.healthy.Port, whileBroken(", health: critical", ""), "muster.host=empty.test")
	add("checked", s.checked.Port, "", "muster.host=checked.test", "muster.check.path=/health", "muster.check.interval=200ms")
	add("dead", s.dead, "", "muster.host=dead.test")
	add("erring", s.erring, "", "muster.host=erring.test")
	add("counted", s.erring, "", "muster.host=counted.test")
	add("slow", s.slow, "", "muster.host=slow.test", whileBroken("muster.timeout=200ms", "muster.timeout=30s"))
	add("office", s.healthy.Port, "", "muster.host=office.test", whileBroken("muster.ip_allow=10.0.0.0/8", "muster.ip_allow=127.0.0.0/8"))
	add("guarded", s.healthy.Port, "", "muster.host=guarded.test", "muster.forward_auth.service=auth")
	add("auth", s.auth, "", "muster.routed_by=guarded")
	add("secure", s.healthy.Port, "", "muster.host=secure.test")
	add("caller", s.healthy.Port, "", upstreamTag("vault", s.upstream))
	add("vault", s.healthy.Port, "", fmt.Sprint("muster.sidecar.port=", s.vault), "muster.protocol=http", whileBroken("muster.allow=x", "muster.allow=caller"))
	add("lonely", s.healthy.Port, "", fmt.Sprint("muster.sidecar.port=", s.lonely), "muster.host=lonely.test", "muster.protocol=http", "muster.allow=edge")
	return text
}

func (s *faultyStage) cases(t *testing.T) []failureCase {
	t.Helper()
	at := func(name, words, reported, kind string) failureCase {
		return failureCase{name, "http://" + name + ".test/", s.web.request(name+".test", "/?token=hunter2"), words, reported, "service " + name, kind}
	}
	auth := at("guarded", "forward auth asks auth, where instance auth-1 failed", "auth_unavailable", "instance_failing")
	auth.subject = "service auth"
	secure := rig.Request{To: string(s.secure), Host: "secure.test", TLS: rig.Trusting(t, s.authority)}
	return []failureCase{
		at("unrouted", "404: no route matches. Route unrouted may be meant, but is not served", "no_route", ""),
		at("empty", "503: it goes to empty, where the one instance gets no traffic", "no_instance", "nothing_serving"),
		at("checked", "instance checked-1 fails its check", "no_instance", "check_failing"),
		at("dead", "the instance refused the connection", "connect_refused", "instance_failing"),
		at("erring", "the instance answered 500", "upstream_error", "instance_failing"),
		at("slow", "the request timed out", "timeout", "instance_failing"),
		at("office", "is not on the route's allow list", "denied", ""),
		at("lonely", "its sidecar is not connected", "connect_refused", "sidecar_absent"),
		auth,
		{name: "vault", question: "caller vault", request: local(s.upstream), words: "the caller is not in muster.allow", reported: "denied"},
		{name: "secure", question: "https://secure.test/", request: secure, words: "has no certificate for secure.test"},
	}
}

func (s *faultyStage) mend(t *testing.T) {
	t.Helper()
	s.mended.Store(true)
	s.checked.SetHealthy(true)
	rig.StartBackendAt(t, "dead", "127.0.0.1", s.dead)
	rig.StartBackendAt(t, "auth", "127.0.0.1", s.auth)
	rig.Rewrite(t, s.catalogFile, s.catalog())
	rig.Rewrite(t, s.certificate, s.authority.Combined(t))
	s.server.RunEnvoy(t, rig.Delta, "--sidecar-for", "lonely-1")
}

// keepTrying sends each case's request a few times a second, whatever the answer, until the test ends.
func keepTrying(t *testing.T, cases []failureCase) {
	t.Helper()
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	for _, c := range cases {
		sending.Go(func() {
			for ticks := time.Tick(300 * time.Millisecond); t.Context().Err() == nil; <-ticks {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
				_, _ = c.request.TryWithin(ctx) // Most are meant to fail.
				cancel()
			}
		})
	}
}

// look returns what explain says of a case, the text of the page for the same question, and whether the case's problem is listed.
func (s *faultyStage) look(t *testing.T, c failureCase) (said diagnosed, page string, isProblem bool) {
	t.Helper()
	query := url.Values{"q": {c.question}, "client_ip": {"127.0.0.1"}}.Encode()
	get := func(path string) string {
		body := rig.Request{To: s.server.AdminAddr, Path: path + query}.Expect(t, http.StatusOK).Body
		if strings.Contains(body, "hunter2") {
			t.Fatalf("%s shows a request's query: %s", path, body)
		}
		return body
	}
	isIt := func(p rig.Problem) bool { return p.Kind == c.kind && strings.HasPrefix(p.Subject, c.subject) }
	return rig.Decode[diagnosed](t, get("/api/v1/explain?")), html.UnescapeString(get("/?view=explain&")), slices.ContainsFunc(s.server.Status(t).RunTime, isIt)
}

// awaitEach waits until a condition has held for each case, and logs how long that took.
func awaitEach(t *testing.T, what string, cases []failureCase, condition func(failureCase) error) {
	t.Helper()
	began, left := time.Now(), slices.Clone(cases)
	rig.Await(t, "each cause to be "+what, func() (all error) {
		left = slices.DeleteFunc(left, func(c failureCase) bool {
			if err := condition(c); err != nil {
				all = errors.Join(all, fmt.Errorf("%s: %w", c.name, err))
				return false
			}
			t.Logf("%s was %s after %.1f s", c.name, what, time.Since(began).Seconds())
			return true
		})
		return all
	})
}

func TestEachCauseOfAFailedRequestIsNamedAndClears(t *testing.T) {
	t.Parallel()
	s := startFaultyStage(t)
	lonely := s.server.StartEnvoy(t, rig.Delta, "--sidecar-for", "lonely-1")
	for _, envoy := range []*rig.Envoy{
		lonely, s.server.StartEnvoy(t, rig.Delta, "--gateway", "edge"),
		s.server.StartEnvoy(t, rig.Delta, "--sidecar-for", "caller-1"), s.server.StartEnvoy(t, rig.Delta, "--sidecar-for", "vault-1"),
	} {
		envoy.AwaitReady(t)
	}
	s.server.AwaitSynced(t, 4)
	if said, _, _ := s.look(t, failureCase{question: "http://erring.test/"}); said.State != "unknown" {
		t.Errorf("before any request, the state is %s: %s", said.State, said.Summary)
	}
	lonely.Stop()
	for i := range 27 {
		s.web.request("counted.test", []string{"/fine", "/fine", "/"}[i%3]).Expect(t, []int{200, 200, 500}[i%3])
	}
	cases := s.cases(t)
	keepTrying(t, cases)
	// The counts come first, since they leave the window after a minute.
	s.expectCounts(t, 27, 9)
	expectAll(t, s.server.Ask(t, "top"), "9 (33%)")

	awaitEach(t, "named", cases, func(c failureCase) error {
		said, page, isProblem := s.look(t, c)
		if said.State != "failing" || !strings.Contains(said.Summary, c.words) || !strings.Contains(page, c.words) ||
			c.reported != "" && !slices.Contains(said.ongoing(), c.reported) || isProblem != (c.kind != "") {
			return fmt.Errorf("explain says %+v; on the page: %t; among the problems: %t", said, strings.Contains(page, c.words), isProblem)
		}
		return nil
	})
	expectAll(t, s.server.Ask(t, "explain", "http://erring.test/"), "Last failed requests", "GET erring.test/", "the instance answered 500")
	expectAll(t, s.server.Ask(t, "top"), "Proxies that report: 3 of 3", "the request timed out")
	expectAll(t, s.server.Ask(t, "status"), "service dead, instance dead-1", "muster drain takes it out")

	s.mend(t)
	awaitEach(t, "cleared", cases, func(c failureCase) error {
		said, page, isProblem := s.look(t, c)
		if said.State != "ok" || !strings.Contains(page, said.Summary) || len(said.ongoing()) > 0 || isProblem {
			return fmt.Errorf("explain says %+v; among the problems: %t", said, isProblem)
		}
		return nil
	})
	rig.Await(t, "the other problems to end", func() error {
		// The errors of counted may have come in two reports, and no request has followed to show that they are over.
		left := slices.DeleteFunc(s.server.Status(t).RunTime, func(p rig.Problem) bool { return strings.HasPrefix(p.Subject, "service counted") })
		if len(left) > 0 {
			return fmt.Errorf("they are %+v", left)
		}
		return nil
	})
}

// expectCounts waits until endpoints and top have the requests that were sent to the service counted, and no more.
func (s *faultyStage) expectCounts(t *testing.T, requests, failed int) {
	t.Helper()
	type counts struct {
		Requests int `json:"requests"`
		Errors   int `json:"errors"`
	}
	rig.Await(t, "the counts to match", func() error {
		endpoints := rig.Decode[[]struct {
			Traffic counts `json:"traffic"`
		}](t, s.server.Ask(t, "endpoints", "counted", "--json"))
		top := rig.Decode[struct {
			Services  []counts `json:"services"`
			Instances []counts `json:"instances"`
			Callers   []counts `json:"callers"`
		}](t, s.server.Ask(t, "top", "counted", "--json"))
		got := slices.Concat([]counts{endpoints[0].Traffic}, top.Services, top.Instances, top.Callers)
		if !slices.Equal(got, slices.Repeat([]counts{{requests, failed}}, 4)) {
			return fmt.Errorf("they are %v", got)
		}
		return nil
	})
}
