package acme

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/store"
)

// No test here runs a job, so nothing is ever sent to these directories.
var testScope, stagingScope = scope{"edge", "https://127.0.0.1:1/dir"}, scope{"edge", "https://127.0.0.1:1/staging"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issued returns the record of a certificate for 90 days that has a certain age. Its names have spaces between them.
func issued(t *testing.T, names string, age time.Duration) *record {
	t.Helper()
	r, start := &record{scope: testScope, Resolver: "http"}, time.Now().Add(-age)
	var err error
	r.Key, err = newKey(config.EC256)
	check(t, err)
	key, err := parseKey(r.Key)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: strings.Fields(names), NotBefore: start, NotAfter: start.Add(90 * day)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	r.Chain = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	check(t, r.parseForeign())
	r.Renewal.NextCheck = time.Now().Add(day)
	return r
}

func divided(r *record, parts ...string) *record {
	r.Parts = lists.Map(parts, strings.Fields)
	return r
}

func failing(names string) *record {
	return &record{scope: testScope, Names: strings.Fields(names), Created: time.Now(), Failure: failure{Count: 1, At: time.Now(), Refused: true}}
}

func asks(resolver, service, names string) fleet.CertificateRequest {
	return fleet.CertificateRequest{Resolver: resolver, Service: catalog.ParseServiceName(service, ""), Names: strings.Fields(names)}
}

// replica is a manager on a folder, with a resolver of each kind.
type replica struct {
	*Manager
	demand fleet.CertificateDemand
}

func newReplica(t *testing.T, folder, stateDir, takeOver string) *replica {
	t.Helper()
	r := &replica{}
	r.Manager = New(Options{
		Store: store.New(store.Folder(folder), ""), StateDir: stateDir, Logger: zap.NewNop(), HasGateway: func(string) bool { return true },
		Demand: func() map[string]fleet.CertificateDemand { return map[string]fleet.CertificateDemand{"edge": r.demand} },
	})
	r.Configure([]config.Gateway{{Name: "edge", ACME: []config.Resolver{
		{Name: "http", Directory: testScope.Directory, OrdersPerDay: new(uint16(4)), TakeOver: takeOver},
		{Name: "dns", Directory: testScope.Directory, DNS: config.DNSChallenge{Provider: "exec", Command: "true"}},
		{Name: "staging", Directory: stagingScope.Directory},
	}}}, []*fleet.Fleet{{Namespaces: []string{"default", "other"}, Resolvers: []fleet.Resolver{{Listeners: []string{"web"}}, {}, {Listeners: []string{"web"}}}}})
	r.ReadStore(t.Context())
	return r
}

func (r *replica) put(t *testing.T, records ...*record) {
	t.Helper()
	for _, each := range records {
		_, err := r.mirror.save(t.Context(), each)
		check(t, err)
	}
}

// outline has a line for each certificate, with a "!" if a job is due for it.
func (r *replica) outline() (lines []string) {
	r.review(time.Now())
	jobs := r.review(time.Now().Add(settleTime))
	for _, c := range r.Certificates() {
		line := fmt.Sprintf("%s: %s by %s", strings.Join(c.Names, " "), c.State, c.Resolver)
		if slices.ContainsFunc(jobs, func(j job) bool { return j.key == testScope.keyOf(c.Names) }) {
			line += "!"
		}
		lines = append(lines, line)
	}
	return lists.SortedSet(lines)
}

func (r *replica) served() []string {
	return lists.Map(r.Supply("edge").Certificates, func(c fleet.Certificate) string { return strings.Join(c.Hosts, " ") })
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestWhatIsOrdered(t *testing.T) {
	type (
		records  = []*record
		requests = []fleet.CertificateRequest
		demand   = fleet.CertificateDemand
		lines    = []string
	)
	for name, c := range map[string]struct {
		records records
		demand  demand
		want    lines
	}{
		"a host that two ask for": {nil, demand{Requests: requests{asks("http", "a", "a.test"), asks("http", "b", "a.test")}}, lines{"a.test: pending by http!"}},
		"a host that a file has":  {nil, demand{Requests: requests{asks("http", "a", "a.x.test")}, FromFiles: lines{"*.x.test"}}, nil},
		"a wildcard covers one level": {
			nil, demand{Requests: requests{asks("http", "a", "a.x.test"), asks("http", "a", "a.b.x.test"), asks("dns", "a", "*.x.test")}},
			lines{"*.x.test: pending by dns!", "a.b.x.test: pending by http!"},
		},
		"a failing wildcard holds back no other resolver": {
			records{failing("*.x.test")}, demand{Requests: requests{asks("http", "a", "a.x.test"), asks("dns", "a", "b.x.test"), asks("dns", "a", "*.x.test")}},
			lines{"*.x.test: failing by dns", "a.x.test: pending by http!"},
		},
		"a wildcard is renewed by DNS": {records{issued(t, "*.x.test", 61*day)}, demand{Requests: requests{asks("http", "a", "a.x.test")}}, lines{"*.x.test: renewing by dns!"}},
		"a further name":               {records{issued(t, "a.test b.test", 59*day)}, demand{Requests: requests{asks("http", "a", "a.test b.test c.test")}}, lines{"a.test b.test: valid by http", "c.test: pending by http!"}},
		"served and not asked for":     {records{issued(t, "a.test", 61*day), issued(t, "b.test", 61*day)}, demand{Hosts: lines{"a.test", "c.test"}}, lines{"a.test: renewing by http!", "b.test: unused by http"}},
		"expired":                      {records{issued(t, "a.test", 91*day), issued(t, "b.test", 91*day)}, demand{Hosts: lines{"a.test"}}, lines{"a.test: failing by http!", "b.test: unused by http!"}},
		"matched by a pattern":         {records{issued(t, "*.a.test", 61*day), issued(t, "b.test", 91*day)}, demand{Matched: lines{"*.a.test", "b.test"}}, lines{"*.a.test: renewing by dns!", "b.test: unused by http!"}},
		"a dead name that nobody needs is left behind": {
			records{divided(issued(t, "a.test b.test dead.test", 61*day), "a.test b.test", "dead.test")}, demand{Hosts: lines{"a.test"}},
			lines{"a.test b.test dead.test: unused by http", "a.test b.test: pending by http!"},
		},
		"one service gets half of the orders": {
			nil, demand{Requests: requests{asks("http", "a", "a1.test"), asks("http", "a", "a2.test"), asks("http", "a", "a3.test"), asks("http", "b", "b.test")}},
			lines{"a1.test: pending by http!", "a2.test: pending by http!", "a3.test: failing by http", "b.test: pending by http!"},
		},
		"one namespace leaves room for another": {
			nil, demand{Requests: requests{
				asks("http", "a", "a.test"), asks("http", "b", "b.test"), asks("http", "c", "c.test"), asks("http", "d", "d.test"), asks("http", "other/e", "e.test"),
			}},
			lines{"a.test: pending by http!", "b.test: pending by http!", "c.test: pending by http!", "d.test: failing by http", "e.test: pending by http!"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t, t.TempDir(), "", "")
			r.demand = c.demand
			r.put(t, c.records...)
			expect(t, r.outline(), c.want...)
		})
	}
}

func TestTheAllowanceCountsWhatOtherReplicasOrdered(t *testing.T) {
	folder := t.TempDir()
	first := newReplica(t, folder, "", "")
	for i, age := range []time.Duration{0, time.Hour, 23 * time.Hour, 25 * time.Hour} {
		gone := failing(fmt.Sprintf("gone%d.test", i))
		gone.Resolver, gone.Service, gone.Created = "http", "gone", time.Now().Add(-age)
		first.put(t, gone)
	}
	second := newReplica(t, folder, "", "")
	second.demand.Requests = []fleet.CertificateRequest{asks("http", "other/a", "a.test"), asks("http", "other/b", "b.test"), {Resolver: "http", Names: []string{"own.test"}}}
	expect(t, second.outline(), "a.test: pending by http!", "b.test: failing by http", "own.test: pending by http!")
}

func TestANameGoesToTheCertificateThatIsRenewed(t *testing.T) {
	r := newReplica(t, t.TempDir(), "", "")
	r.demand.Hosts = []string{"a.test", "old.x.test", "new.x.test"}
	r.put(t, issued(t, "old.x.test", 91*day), divided(issued(t, "a.test dead.test", 70*day), "a.test", "dead.test"), issued(t, "*.x.test", 9*day), issued(t, "a.test", day))
	r.outline()
	expect(t, r.served(), "dead.test", "*.x.test", "a.test", "")
	r.demand.Default = "y.x.test"
	r.outline()
	expect(t, r.served(), "*.x.test", "dead.test", "a.test", "")
}

func TestAnExpiredCertificateGivesWayToAFile(t *testing.T) {
	r := newReplica(t, t.TempDir(), "", "")
	r.demand = fleet.CertificateDemand{Hosts: []string{"a.x.test"}, FromFiles: []string{"*.x.test"}}
	r.put(t, issued(t, "a.x.test", 91*day))
	r.outline()
	expect(t, r.served(), "")
}

func TestAHostMovesFromOneCAToAnother(t *testing.T) {
	r, shared := newReplica(t, t.TempDir(), "", ""), issued(t, "a.test b.test", 2*day)
	shared.scope = stagingScope
	r.put(t, shared)
	r.demand.Requests = []fleet.CertificateRequest{asks("http", "a", "a.test"), asks("staging", "b", "b.test"), asks("dns", "c", "c.test")}
	r.outline()
	expect(t, r.served(), "a.test b.test")
	// No other host is answered for, since its service may have an account of its own.
	expect(t, lists.Map(r.Supply("edge").Answers, func(a fleet.ChallengeAnswer) string { return fmt.Sprintf("%q", a.Hosts) }), `["a.test"]`, `["b.test"]`)
	r.put(t, issued(t, "a.test", day))
	r.outline()
	expect(t, r.served(), "b.test", "a.test")
}

func TestRestartsKeepWithinTheLimitOnFailedValidations(t *testing.T) {
	var f failure
	start := time.Now()
	for at := start; at.Sub(start) <= 2*time.Hour; at = f.retryAt(at.Add(time.Second)) {
		f = f.followedBy(at, "", true)
	}
	if f.Count != 15 {
		t.Errorf("%d orders in two hours, want five and then five an hour", f.Count)
	}
}

func TestSchedule(t *testing.T) {
	r := issued(t, "a.test", 0)
	start := r.certificate.NotBefore
	r.Obtained = start
	for suggested, want := range map[time.Time]time.Duration{{}: 60 * day, start.Add(5 * day): 5 * day, start.Add(-day): time.Hour, start.Add(99 * day): 81 * day} {
		r.Renewal.At = suggested
		if got := r.renewAt().Sub(start); got != want {
			t.Errorf("asked to renew at %v, it does after %v; want %v", suggested, got, want)
		}
	}
	f, inFirstHour := failure{At: start, Refused: true}, 0
	for f.Count = 1; f.Count < 100; f.Count++ {
		if f.At.Sub(start) < time.Hour {
			inFirstHour++
		}
		f.At = f.retryAt(time.Time{})
	}
	if last, afterRestart := f.retryAt(start).Sub(f.At), f.retryAt(f.At.Add(1)).Sub(f.At); inFirstHour != 5 || last != 6*time.Hour || afterRestart != time.Minute {
		t.Errorf("%d orders in the first hour, a last pause of %v, and %v after a restart", inFirstHour, last, afterRestart)
	}
}

func TestAStoreThatCannotBeReadCausesNoOrder(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(broken, nil, 0o600))
	r := newReplica(t, broken, "", "")
	r.demand.Requests = []fleet.CertificateRequest{asks("dns", "a", "a.test")}
	expect(t, r.outline(), "a.test: pending by dns")
	if problems := r.Problems(); !r.Supply("edge").Unknown || len(problems) != 1 || problems[0].Severity != catalog.SeverityError {
		t.Errorf("the supply is %+v, and the problems are %v", r.Supply("edge"), problems)
	}
	r.Release()
	if r.outline(); r.Supply("edge").Unknown {
		t.Error("a release changed nothing")
	}
}

func TestARecordThatCannotBeReadIsLeftAlone(t *testing.T) {
	for value, cause := range map[string]string{`{"format": 2, "names": 7}`: "newer Muster", `{"format": 1, "key": "SECRET`: "not a record"} {
		folder := t.TempDir()
		r, old := newReplica(t, folder, "", ""), issued(t, "a.test", 61*day)
		r.demand.Hosts = old.Names
		r.put(t, old)
		path := filepath.Join(folder, old.storeKey())
		check(t, os.WriteFile(path, []byte(value), 0o600))
		r.ReadStore(t.Context())
		expect(t, r.outline(), "a.test: renewing by http")
		expect(t, r.served(), "a.test")
		kept, _ := os.ReadFile(path)
		if problems := fmt.Sprint(r.Problems()); string(kept) != value || !strings.Contains(problems, cause) || strings.Contains(problems, "SECRET") {
			t.Errorf("the record is %.40s, and the problems are %s", kept, problems)
		}
	}
}

func TestANewStoreGetsTheSavedCopy(t *testing.T) {
	state, next := t.TempDir(), t.TempDir()
	before := newReplica(t, t.TempDir(), state, "")
	before.put(t, issued(t, "a.test", day), issued(t, "b.test", 50*day))
	before.saveCopy(before.mirror.current.Load().records)
	other := newReplica(t, next, "", "")
	newer := issued(t, "b.test", day)
	other.put(t, issued(t, "a.test", 50*day), newer)

	after := newReplica(t, next, state, "")
	other.ReadStore(t.Context())
	for _, r := range []*replica{after, other} {
		r.demand.Hosts = []string{"a.test"}
		r.outline()
		supply := r.Supply("edge")
		if account := r.Certificates()[0].Account; account != supply.Answers[0].Thumbprint {
			t.Errorf("the status has account %q", account)
		}
		recent := lists.Filter(supply.Certificates, func(c fleet.Certificate) bool { return time.Since(c.NotBefore) < 2*day })
		if len(recent) != 2 || supply.Answers[0].Thumbprint == before.Supply("edge").Answers[0].Thumbprint {
			t.Errorf("%d of the certificates are the newer ones, and the answers are %v", len(recent), supply.Answers)
		}
	}
}

// The sample is a record as the first release with this format wrote it, less its keys.
func TestFormat1(t *testing.T) {
	const value = `{"format":1,"gateway":"edge","directory":"https://ca.test/dir","names":["*.a.test","a.test"],"resolver":"le","service":"web",` +
		`"created":"2026-01-01T00:00:00Z","obtained":"2026-01-02T00:00:00Z",` +
		`"renewal":{"window_start":"2026-03-01T00:00:00Z","at":"2026-03-02T00:00:00Z","next_check":"2026-01-03T00:00:00Z"},` +
		`"order":{"url":"https://ca.test/order/1","key":"KEY"},"failure":{"count":2,"at":"2026-03-02T00:01:00Z","cause":"no","refused":true},` +
		`"parts":[["a.test"],["*.a.test"]]}`
	r, err := decode(store.Entry{Key: "acme/105bb72a0ca0318ee7f337cd/50d13f7e38c1bc0ede10dba1", Value: value})
	check(t, err)
	if r.encode() != value {
		t.Errorf("it is written as %s", r.encode())
	}
}

func TestTakeOver(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	file := func(resolver, ca string) string {
		entry := func(r *record) map[string][]byte {
			return map[string][]byte{"certificate": []byte(r.Chain), "key": []byte(r.Key)}
		}
		text, err := json.Marshal(map[string]any{resolver: map[string]any{
			"Account":      map[string]any{"Registration": map[string]string{"uri": "https://" + ca + "/acct/1"}, "PrivateKey": x509.MarshalPKCS1PrivateKey(key)},
			"Certificates": []map[string][]byte{entry(issued(t, "a.test", day)), entry(issued(t, "expired.test", 91*day))},
		}})
		check(t, err)
		return string(text)
	}
	good := file("HTTP", "127.0.0.1")
	for name, c := range map[string]struct{ content, state, problem string }{
		"good":             {good, "valid by http!", ""},
		"with a BOM":       {"\ufeff" + good + "\r\n", "valid by http!", ""},
		"cut short":        {good[:len(good)/2], "pending by http", "nothing is ordered"},
		"empty":            {"", "pending by http!", "it is empty"},
		"another resolver": {file("le", "127.0.0.1"), "pending by http!", `["le"]`},
		"another CA":       {file("http", "staging.test"), "pending by http!", "staging.test"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "acme.json")
			check(t, os.WriteFile(path, []byte(c.content), 0o600))
			r := newReplica(t, t.TempDir(), "", path)
			r.demand.Requests = []fleet.CertificateRequest{asks("http", "a", "a.test")}
			expect(t, r.outline(), "a.test: "+c.state)
			r.checkResolvers()
			if problems := r.Problems(); (c.problem == "") != (len(problems) == 0) || !strings.Contains(fmt.Sprint(problems), c.problem) {
				t.Errorf("the problems are %v, want %q", problems, c.problem)
			}
			unread := newReplica(t, path, "", "")
			unread.Configure([]config.Gateway{{Name: "edge", ACME: []config.Resolver{r.gateways[0].resolvers[0].Resolver}}},
				[]*fleet.Fleet{{Resolvers: make([]fleet.Resolver, 1)}})
			if !unread.Supply("edge").Unknown {
				t.Error("the file stands in for a store that cannot be read")
			}
			if c.problem == "" && !key.Equal(r.mirror.current.Load().records[testScope.keyOf(nil)].signer) {
				t.Error("the account is not Traefik's")
			}
		})
	}
}
