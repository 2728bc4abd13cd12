package consul

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/mesh"
)

// connectFake adds the Connect endpoints to a fake, and is the sink of a source that follows it.
type connectFake struct {
	*observer
	source catalog.Source

	version int
	off     bool
	// starting is an authority that has no root yet.
	starting bool
	// root is the active one, and listed has SOURCE>DESTINATION for each intention, which denies.
	root   string
	listed []string
	// hidden are the destinations whose intentions the token may not see; "*" is all.
	hidden []string
	// hidesCatalog empties the list of services.
	hidesCatalog bool
	// aclDefault is the header of later versions. An empty agent is one that may not be read.
	aclDefault, agent string
	checkAllows       bool
	// onRightsCheck runs before a check of rights is answered.
	onRightsCheck func()

	// saved is what the sink knows from before a restart.
	saved       *mesh.Access
	accesses    []*mesh.Access
	connections int
	leafTokens  map[string]string
}

func followConnect(t *testing.T, prepare func(*connectFake)) *connectFake {
	t.Helper()
	f := &connectFake{version: 1, root: "first", onRightsCheck: func() {}, leafTokens: map[string]string{}}
	f.observer = &observer{t: t, consul: newUnstartedFake(t), services: map[string]catalog.Service{}}
	f.consul.nodes["server"] = wireNode{Node: "server", Datacenter: "dc1"}
	f.consul.register("db", "server", 1, "")
	prepare(f)
	server := httptest.NewUnstartedServer(f)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.consul.edit(func() { f.connections++ })
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	var err error
	if f.source, err = New(Options{Address: server.URL, Token: "own"}); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { f.source.Watch(t.Context(), f) })
	t.Cleanup(running.Wait)
	f.awaitContent("db@server:1")
	return f
}

func (f *connectFake) UpdateTraffic(*mesh.Traffic) {}

func (f *connectFake) LastAccess() *mesh.Access { return f.saved }

func (f *connectFake) UpdateAccess(access *mesh.Access) {
	f.consul.edit(func() {
		if f.accesses == nil && f.states != nil {
			f.t.Error("the catalog was reported before the rules")
		}
		f.accesses = append(f.accesses, access)
	})
}

// change wakes the blocking queries, which a change of rights alone does not.
func (f *connectFake) change(change func()) { f.consul.edit(func() { change(); f.version++ }) }

func describeAccess(access *mesh.Access) string {
	words := []string{"root=" + strings.TrimSpace(access.Trust.Active), fmt.Sprint("known=", access.Known)}
	for destination, intentions := range access.Intentions {
		for _, intention := range intentions {
			words = append(words, intention.Source+">"+destination)
		}
	}
	slices.Sort(words[2:])
	for _, problem := range access.Problems {
		words = append(words, "problem:"+problem.Subject)
	}
	return strings.Join(words, " ")
}

func (f *connectFake) awaitAccess(want string) (access *mesh.Access) {
	f.t.Helper()
	f.await(want, func() bool {
		access = f.accesses[len(f.accesses)-1]
		return describeAccess(access) == want
	})
	return access
}

func (f *connectFake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimPrefix(r.URL.Path, "/v1/")
	if strings.HasPrefix(path, "config/") {
		http.Error(w, "invalid config entry kind", http.StatusInternalServerError)
		return
	}
	var hidesCatalog bool
	if f.consul.edit(func() { hidesCatalog = f.hidesCatalog }); hidesCatalog && path == "catalog/services" && !r.URL.Query().Has("index") {
		w.Header().Set("X-Consul-Index", "1")
		_, _ = io.WriteString(w, "{}")
		return
	}
	if path == "acl/token/self" {
		// A token is the name of its namespace, but for "secret", which has none.
		_, _ = fmt.Fprintf(w, `{"AccessorID":"a","Namespace":%q}`, strings.TrimPrefix(r.Header.Get("X-Consul-Token"), "secret"))
		return
	}
	if !strings.HasPrefix(path, "connect/") && !strings.HasPrefix(path, "agent/") {
		f.consul.ServeHTTP(w, r)
		return
	}
	f.consul.mu.Lock()
	defer f.consul.mu.Unlock()
	if !f.consul.await(r.Context().Done(), func() bool { return r.URL.Query().Get("index") != fmt.Sprint(f.version) }) {
		return
	}
	w.Header().Set("X-Consul-Index", fmt.Sprint(f.version))
	w.Header().Set("X-Consul-LastContact", "0")
	if f.aclDefault != "" {
		w.Header().Set("X-Consul-Default-ACL-Policy", f.aclDefault)
	}
	status, body := f.answer(path, r)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

func (f *connectFake) hides(destination string) bool {
	return slices.Contains(f.hidden, destination) || slices.Contains(f.hidden, "*")
}

func (f *connectFake) answer(path string, r *http.Request) (int, string) {
	name, isLeaf := strings.CutPrefix(path, "agent/connect/ca/leaf/")
	switch {
	case f.off:
		return http.StatusInternalServerError, "Connect must be enabled in order to use this endpoint"
	case path == "connect/ca/roots" && f.starting:
		return http.StatusInternalServerError, "CA has not finished initializing"
	case path == "connect/ca/roots":
		return http.StatusOK, fmt.Sprintf(`{"TrustDomain":"x.consul","Roots":[{"RootCert":%q,"Active":true},{"RootCert":"earlier\n"}]}`, f.root)
	case path == "connect/intentions":
		var visible []wireIntention
		for _, pair := range f.listed {
			if source, destination, _ := strings.Cut(pair, ">"); !f.hides(destination) {
				visible = append(visible, wireIntention{wireParties: wireParties{SourceName: source, DestinationName: destination}, Action: "deny"})
			}
		}
		return http.StatusOK, string(encode(visible))
	case path == "connect/intentions/match":
		if f.onRightsCheck(); !slices.ContainsFunc(r.URL.Query()["name"], f.hides) {
			return http.StatusOK, "{}"
		}
	case path == "connect/intentions/check":
		return http.StatusOK, fmt.Sprintf(`{"Allowed":%t}`, f.checkAllows)
	case path == "agent/self" && f.agent != "":
		return http.StatusOK, f.agent
	case isLeaf && name != "forbidden":
		f.leafTokens[name] = r.Header.Get("X-Consul-Token")
		return http.StatusOK, leafFor(cmp.Or(wrongLeaves[name], "/ns/default/dc/dc1/svc/"+name))
	}
	return http.StatusForbidden, "Permission denied"
}

var wrongLeaves = map[string]string{
	"mistaken":    "/ns/default/dc/dc1/svc/other",
	"namespaced":  "/ns/team/dc/dc1/svc/namespaced",
	"partitioned": "/ap/p/ns/default/dc/dc1/svc/partitioned",
}

func leafFor(path string) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{NotAfter: time.Unix(4e9, 0), URIs: []*url.URL{{Scheme: "spiffe", Host: "x.consul", Path: path}}}
	certificate, _ := x509.CreateCertificate(strings.NewReader(strings.Repeat("1", 64)), template, template, key.Public(), key)
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	return fmt.Sprintf(`{"CertPEM":%q,"PrivateKeyPEM":%q}`,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

func TestRootsAndIntentionsAreFollowed(t *testing.T) {
	t.Parallel()
	f := followConnect(t, func(f *connectFake) { f.listed = []string{"web>db"} })
	want := mesh.Trust{Domain: "x.consul", Datacenter: "dc1", Roots: "earlier\nfirst\n", Active: "first\n"}
	if got := f.awaitAccess("root=first known=true web>db").Trust; got != want {
		t.Errorf("trust is %+v, want %+v", got, want)
	}
	f.change(func() { f.root, f.listed = "second", []string{"*>db", "web>*"} })
	f.awaitAccess("root=second known=true *>db web>*")
	f.change(func() { f.off = true })
	f.awaitAccess("root=second known=true *>db web>* problem:intentions problem:Connect CA")
	f.change(func() { f.off, f.listed = false, nil })
	f.awaitAccess("root=second known=true")
}

func TestConsulWithoutConnectIsNoProblem(t *testing.T) {
	t.Parallel()
	followConnect(t, func(f *connectFake) { f.off = true }).awaitAccess("root= known=false")
}

func TestMissingRightsEraseNoIntention(t *testing.T) {
	for hidden, meanwhile := range map[string]string{"*": "web>db", "db": "web>cache web>db"} {
		t.Run(hidden, func(t *testing.T) {
			t.Parallel()
			f := followConnect(t, func(f *connectFake) { f.listed, f.hidden = []string{"web>db"}, []string{hidden} })
			f.awaitAccess("root=first known=false problem:intentions")
			f.consul.edit(func() { f.hidden = nil })
			f.awaitAccess("root=first known=true web>db")

			// The list is no shorter for this.
			f.change(func() { f.listed, f.hidden = append(f.listed, "web>cache"), []string{hidden} })
			f.awaitAccess("root=first known=true " + meanwhile + " problem:intentions")

			// The rights come back between a list and its check.
			f.consul.edit(func() { f.onRightsCheck = func() { f.hidden = nil } })
			f.awaitAccess("root=first known=true web>cache web>db")
			f.await("no report to have lacked the intention", func() bool {
				return !slices.ContainsFunc(f.accesses, func(a *mesh.Access) bool { return a.Known && len(a.Intentions["db"]) == 0 })
			})
		})
	}
}

func TestAnIntentionThatWasNeverVisibleIsAProblem(t *testing.T) {
	for name, vanishes := range map[string]bool{"its service is visible": false, "its service is hidden too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := followConnect(t, func(*connectFake) {})
			f.awaitAccess("root=first known=true")
			f.change(func() { f.listed, f.hidden, f.hidesCatalog = []string{"web>db"}, []string{"db"}, vanishes })
			if cause := f.awaitAccess("root=first known=true problem:intentions").Problems[0].Cause; !strings.Contains(cause, "for db, ") {
				t.Errorf("the cause does not name the service: %s", cause)
			}
			f.change(func() { f.listed = append(f.listed, "web>cache") })
			f.awaitAccess("root=first known=true web>cache problem:intentions")
			f.consul.edit(func() { f.hidden = nil })
			f.awaitAccess("root=first known=true web>cache web>db")
		})
	}
}

func TestANewServiceWhoseIntentionsAreHiddenAdmitsNobody(t *testing.T) {
	for _, hidden := range []string{"vault", "*"} {
		t.Run(hidden, func(t *testing.T) {
			t.Parallel()
			f := followConnect(t, func(*connectFake) {})
			f.awaitAccess("root=first known=true")
			// Neither of these wakes the list of intentions.
			f.consul.edit(func() { f.listed, f.hidden = []string{"web>vault"}, []string{hidden} })
			f.consul.register("vault", "server", 2, "")
			f.await("the service", func() bool { return len(f.services) == 2 })
			f.consul.edit(func() {
				if got, want := describeAccess(f.accesses[len(f.accesses)-1]), "root=first known=true *>vault problem:intentions"; !strings.HasPrefix(got, want) {
					t.Errorf("it is served under %q, want %q", got, want)
				}
			})
			f.awaitAccess("root=first known=true *>vault problem:intentions problem:intentions")
			f.consul.edit(func() { f.hidden = nil })
			f.awaitAccess("root=first known=true web>vault")
		})
	}
}

func TestAFallenIndexMakesOneReportSuspect(t *testing.T) {
	t.Parallel()
	f := followConnect(t, func(f *connectFake) { f.version, f.listed = 100, []string{"web>db"} })
	expectFirst := func(shows func(*mesh.Access) bool, want string) {
		t.Helper()
		f.consul.edit(func() {
			if got := f.accesses[slices.IndexFunc(f.accesses, shows)].Suspect; got == "" != (want == "") || !strings.Contains(got, want) {
				t.Errorf("the suspicion is %q, want %q", got, want)
			}
		})
	}
	// The last index has to outlast an outage.
	f.change(func() { f.off = true })
	f.awaitAccess("root=first known=true web>db problem:intentions problem:Connect CA")
	f.change(func() { f.version, f.off, f.root, f.listed = 1, false, "rebuilt", nil })
	f.awaitAccess("root=rebuilt known=true")
	expectFirst(func(a *mesh.Access) bool { return len(a.Intentions) == 0 }, "has fallen")
	expectFirst(func(a *mesh.Access) bool { return a.Trust.Active == "rebuilt\n" }, "has fallen")

	f.change(func() { f.listed = []string{"web>cache"} })
	f.awaitAccess("root=rebuilt known=true web>cache")
	expectFirst(func(a *mesh.Access) bool { return len(a.Intentions["cache"]) > 0 }, "")
}

func TestTheFirstReadAfterARestartIsHeldAgainstTheSavedOne(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile        func(*connectFake)
		first, suspicion string
	}{
		"an ordinary change":  {func(*connectFake) {}, "root=first known=true web>cache", ""},
		"all rights lost":     {func(f *connectFake) { f.hidden = []string{"*"} }, "root=first known=true web>gone problem:intentions", suspectRights},
		"one right lost":      {func(f *connectFake) { f.hidden = []string{"gone"} }, "root=first known=true web>cache web>gone problem:intentions", suspectRights},
		"a restored snapshot": {func(f *connectFake) { f.version = 5 }, "root=first known=true web>cache", "the index of its intentions has fallen"},
		"another cluster":     {func(f *connectFake) { f.saved.Trust.Domain = "y.consul" }, "root=first known=true web>cache", "its trust domain has changed"},
		"no root yet":         {func(f *connectFake) { f.starting = true }, "root=saved known=true web>cache", ""},
		"Connect turned off":  {func(f *connectFake) { f.off = true }, "root= known=false", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := followConnect(t, func(f *connectFake) {
				f.version, f.listed = 20, []string{"web>cache"}
				f.saved = &mesh.Access{
					Trust: mesh.Trust{Domain: "x.consul", Active: "saved"}, Known: true, Index: 10, Intentions: map[string][]mesh.Intention{"gone": {{Source: "web"}}},
				}
				test.meanwhile(f)
			})
			var first *mesh.Access
			if f.consul.edit(func() { first = f.accesses[0] }); describeAccess(first) != test.first || first.Suspect != test.suspicion {
				t.Errorf("the first report is %q with the suspicion %q, want %q with %q", describeAccess(first), first.Suspect, test.first, test.suspicion)
			}
			f.consul.edit(func() {
				if last := f.accesses[len(f.accesses)-1]; last.Intentions["db"] != nil {
					t.Errorf("a service with no intentions is served under %q", describeAccess(last))
				}
			})
			if !f.off {
				f.change(func() { f.hidden, f.starting = nil, false })
				f.awaitAccess("root=first known=true web>cache")
			}
		})
	}
}

func TestDefaultPolicy(t *testing.T) {
	const silent, denying = `{}`, `{"DebugConfig":{"DefaultIntentionPolicy":"deny"}}`
	for name, test := range map[string]struct {
		checkAllows, wildcard bool
		aclDefault, agent     string
		want                  mesh.Policy
	}{
		"1.7 allows":                     {checkAllows: true, want: mesh.Allow},
		"1.7 denies":                     {want: mesh.Deny},
		"1.7 behind a wildcard":          {wildcard: true},
		"later, behind a wildcard":       {wildcard: true, aclDefault: "allow", agent: silent, want: mesh.Allow},
		"later, with its own setting":    {checkAllows: true, aclDefault: "allow", agent: denying, want: mesh.Deny},
		"later, allows and hides":        {checkAllows: true, aclDefault: "allow"},
		"later, denies and hides":        {aclDefault: "deny", want: mesh.Deny},
		"later, with ACLs off after all": {checkAllows: true, aclDefault: "deny", agent: silent, want: mesh.Allow},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := "root=first known=true"
			f := followConnect(t, func(f *connectFake) {
				if f.checkAllows, f.aclDefault, f.agent = test.checkAllows, test.aclDefault, test.agent; test.wildcard {
					f.listed, want = []string{"*>*"}, want+" *>*"
				}
			})
			access := f.awaitAccess(want)
			if access.Default != test.want {
				t.Errorf("got %q, want %q", access.Default, test.want)
			}
			if refused := test.aclDefault != "" && test.agent == ""; refused != (access.DefaultProblem != nil) {
				t.Errorf("the problem is %v", access.DefaultProblem)
			}
		})
	}
}

func (f *connectFake) issue(ctx context.Context, name, token string) (mesh.Leaf, error) {
	return f.source.(mesh.Issuer).Issue(ctx, mesh.Identity{Authority: mesh.Consul, Service: serviceName(name)}, token)
}

func TestLeavesStayWithinTheirConnections(t *testing.T) {
	t.Parallel()
	const services = 1000
	f := followConnect(t, func(*connectFake) {})
	var issuing sync.WaitGroup
	for i := range services {
		issuing.Go(func() {
			if leaf, err := f.issue(t.Context(), fmt.Sprint("s", i), strings.Repeat("proxy", i%2)); err != nil || leaf.NotAfter.Unix() != 4e9 {
				t.Errorf("the leaf ends at %v, and the error is %v", leaf.NotAfter, err)
			}
		})
	}
	issuing.Wait()
	f.consul.edit(func() {
		if budget := blockingQueries + parallelReads + accessConnections + leafConnections + trafficConnections; f.connections > budget {
			t.Errorf("%d connections were opened, want at most %d", f.connections, budget)
		}
		if len(f.leafTokens) != services || f.leafTokens["s0"] != "own" || f.leafTokens["s1"] != "proxy" {
			t.Errorf("%d leaves were fetched, the first two with %q and %q", len(f.leafTokens), f.leafTokens["s0"], f.leafTokens["s1"])
		}
	})
}

func TestLeavesThatCannotBeHad(t *testing.T) {
	t.Parallel()
	f := followConnect(t, func(f *connectFake) { f.consul.admitsHiding, f.consul.hidden["cached"] = true, true })
	for name, want := range map[string]string{
		"cached":      "the proxy's token needs service:write on cached",
		"namespaced":  "in the default namespace and partition",
		"partitioned": "in the default namespace and partition",
		"forbidden":   "the proxy's token needs service:write on forbidden",
		"mistaken":    "want one for mistaken",
		"a/../db":     "has no identity",
	} {
		if _, err := f.issue(t.Context(), name, "secret"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestATokenOfAnotherNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	checker := followConnect(t, func(*connectFake) {}).source.(auth.Consul)
	for token, want := range map[string]error{"secret": nil, "default": nil, "team": auth.ErrForeignToken} {
		if _, err := checker.Accessor(t.Context(), token); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", token, err, want)
		}
	}
}
