package auth

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/muster/muster/catalog"
)

// fakeCatalog says yes to everything, but for the token "bad", until it is told otherwise.
type fakeCatalog struct {
	asked, keyFetches atomic.Int32
	down, revoked     atomic.Bool
	keys              atomic.Pointer[jose.JSONWebKeySet]
}

func (*fakeCatalog) Name() string { return "catalog" }

func (*fakeCatalog) HasACLs(context.Context) (bool, error) { return true, nil }

func (c *fakeCatalog) Accessor(_ context.Context, token string) (string, error) {
	if c.asked.Add(1); token == "bad" || token[0] == '?' {
		return "", ErrUnknownToken
	}
	return token, nil
}

func (c *fakeCatalog) MayWrite(ctx context.Context, _ string, _ Resource) (bool, error) {
	return c.Runs(ctx, "", "")
}

func (c *fakeCatalog) Runs(ctx context.Context, _, _ string) (bool, error) {
	if c.asked.Add(1); c.down.Load() {
		<-ctx.Done()
	}
	return !c.revoked.Load(), ctx.Err()
}

func (c *fakeCatalog) SigningKeys(context.Context) ([]byte, error) {
	if c.keyFetches.Add(1); c.down.Load() {
		return nil, errors.New("down")
	}
	return json.Marshal(c.keys.Load())
}

// signer publishes a new key in place of all others. Its identities are for allocation 1 of shop/web.
func (c *fakeCatalog) signer(t *testing.T, id string) func(ttl time.Duration) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	c.keys.Store(&jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public, KeyID: id}}})
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: jose.JSONWebKey{Key: private, KeyID: id}}, nil)
	must(t, err)
	return func(ttl time.Duration) string {
		claims := jwt.Claims{Audience: jwt.Audience{"muster"}, Expiry: jwt.NewNumericDate(time.Now().Add(ttl))}
		token, err := jwt.Signed(signer).Claims(workload{claims, "shop", "web", "1"}).Serialize()
		must(t, err)
		return token
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect takes an empty reason for no error.
func expect(t *testing.T, err error, reason Reason) {
	t.Helper()
	if refusal, ok := errors.AsType[*Refusal](err); err != nil && !ok || ok && refusal.Reason != reason || err == nil && reason != "" {
		t.Fatalf("got %v, want %q", err, reason)
	}
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func withAuthenticator(t *testing.T, scenario func(*testing.T, *Authenticator, *fakeCatalog)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &fakeCatalog{}
		g := NewAuthenticator(Options{Methods: []Method{ConsulToken, WorkloadIdentity, Certificate, FileToken}, Consul: c, Nomad: c})
		go g.Run(t.Context())
		scenario(t, g, c)
	})
}

func sidecar(service, allocation string) Proxy {
	return Proxy{Service: Service{"catalog", catalog.ParseServiceName(service, "")}, Allocation: allocation}
}

func enter(t *testing.T, g *Authenticator, token string, proxy Proxy, reason Reason) *Principal {
	t.Helper()
	p, err := g.Authenticate(t.Context(), Credential{Token: token})
	if err == nil {
		t.Cleanup(p.Close)
		_, err = p.Authorize(proxy)
	}
	expect(t, err, reason)
	return p
}

func TestStreamsShareTheChecksOfAToken(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, c *fakeCatalog) {
		var last *Principal
		for range 1000 {
			last = enter(t, g, "token", sidecar("web", ""), "")
		}
		if wait(3 * defaultInterval); c.asked.Load() != 2+3 {
			t.Errorf("Consul was asked %d times", c.asked.Load())
		}
		c.revoked.Store(true)
		wait(defaultInterval)
		expect(t, context.Cause(last.Context()), Forbidden)
	})
}

func TestRechecksAreBoundedAndNewTokensDoNotPutThemOff(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, c *fakeCatalog) {
		const tokens = 1500
		var principals []*Principal
		for i := range tokens {
			principals = append(principals, enter(t, g, strconv.Itoa(i), sidecar("web", ""), ""))
		}
		before := c.asked.Load()
		if wait(defaultInterval); c.asked.Load()-before > 11*rechecksPerSecond {
			t.Errorf("Consul was asked %d times in %s", c.asked.Load()-before, defaultInterval)
		}
		c.revoked.Store(true)
		for second := range tokens/rechecksPerSecond + 11 {
			for i := range firstLookupsPerSecond + 50 {
				go func() { _, _ = g.Authenticate(t.Context(), Credential{Token: "?" + strconv.Itoa(second*1000+i)}) }()
			}
			wait(time.Second)
		}
		for _, p := range principals {
			expect(t, context.Cause(p.Context()), Forbidden)
		}
		if wait(2 * lookupTimeout); len(g.tokens.known) > tokens {
			t.Errorf("%d checks are kept", len(g.tokens.known))
		}
	})
}

func TestAWorkloadProvesItsOwnAllocationWhileThatRuns(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, c *fakeCatalog) {
		sign, own := c.signer(t, "first"), sidecar("shop/web", "1")
		enter(t, g, sign(time.Hour), sidecar("shop/web", "2"), Forbidden).Close()
		enter(t, g, sign(time.Hour), sidecar("web", "1"), Forbidden).Close()
		enter(t, g, sign(time.Hour), Proxy{Service: Service{"other", own.Service.Name}, Allocation: "1"}, Forbidden).Close()
		brief := enter(t, g, sign(time.Minute), own, "")
		if brief.ConsulToken() != "" {
			t.Error("the identity would be shown to Consul")
		}
		c.down.Store(true)
		wait(time.Minute - time.Second)
		expect(t, context.Cause(brief.Context()), "")
		wait(time.Second)
		expect(t, context.Cause(brief.Context()), Expired)
		brief.Close()

		wait(2 * keyLifetime)
		renewed := enter(t, g, sign(time.Hour), own, "")
		c.down.Store(false)
		c.revoked.Store(true)
		wait(defaultInterval)
		expect(t, context.Cause(renewed.Context()), Invalid)
	})
}

func TestAnUnknownKeyIsFetchedAtABoundedRate(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, c *fakeCatalog) {
		own, old := sidecar("shop/web", "1"), c.signer(t, "first")
		enter(t, g, old(time.Hour), own, "")
		next := c.signer(t, "second")
		for range 10 {
			enter(t, g, next(time.Hour), own, Invalid)
		}
		wait(keyFetchPause)
		enter(t, g, next(time.Hour), own, "")
		if enter(t, g, old(time.Hour), own, Invalid); c.keyFetches.Load() != 2 {
			t.Errorf("the keys were fetched %d times", c.keyFetches.Load())
		}
	})
}

func TestANewPolicyEndsOnlyWhatItNoLongerSupports(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, _ *fakeCatalog) {
		name := Name{FileToken, "web"}
		policy := func(fleet string, upstream string) *Policy {
			members := Members{Names: []Name{name}}
			return &Policy{
				Tokens: map[Digest][]Name{DigestOf("bad"): {name}}, Sidecars: map[Name][]Service{name: {sidecar("web", "").Service}},
				Fleets: map[string]Members{fleet: members}, Proxyless: []Clients{{members, []catalog.ServiceName{{Name: upstream}}}},
			}
		}
		g.SetPolicy(policy("edge", "api"))
		kept, gateway, library := enter(t, g, "bad", sidecar("web", ""), ""), enter(t, g, "bad", Proxy{Fleet: "edge"}, ""), enter(t, g, "bad", Proxy{Proxyless: true}, "")
		g.SetPolicy(policy("other", "db"))
		expect(t, context.Cause(kept.Context()), "")
		expect(t, context.Cause(gateway.Context()), Forbidden)
		expect(t, context.Cause(library.Context()), Forbidden)
	})
}

func TestACertificateIsGoodUntilItExpires(t *testing.T) {
	withAuthenticator(t, func(t *testing.T, g *Authenticator, _ *fakeCatalog) {
		public, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		template := &x509.Certificate{DNSNames: []string{"edge.test"}, NotAfter: time.Now().Add(time.Hour)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		must(t, err)
		certificate, err := x509.ParseCertificate(der)
		must(t, err)
		credential := Credential{Chain: []*x509.Certificate{certificate}}
		pool, err := ParseClientCAs(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		must(t, err)
		g.SetPolicy(&Policy{ClientCAs: pool})
		_, err = g.Authenticate(t.Context(), credential)
		expect(t, err, Invalid)

		g.SetPolicy(&Policy{ClientCAs: pool, Fleets: map[string]Members{"edge": {Names: []Name{{Certificate, "edge.test"}}}}})
		p, err := g.Authenticate(t.Context(), credential)
		must(t, err)
		defer p.Close()
		wait(time.Hour + time.Second)
		expect(t, context.Cause(p.Context()), Expired)
		_, err = g.Authenticate(t.Context(), credential)
		expect(t, err, Expired)
	})
}
