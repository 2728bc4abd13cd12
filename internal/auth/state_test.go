package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
)

// absentConsul answers nothing while its catalog is down.
type absentConsul struct {
	*fakeCatalog
	outage error
}

func (c absentConsul) HasACLs(ctx context.Context) (bool, error) {
	if c.down.Load() {
		return false, c.outage
	}
	return c.fakeCatalog.HasACLs(ctx)
}

func (c absentConsul) Accessor(ctx context.Context, token string) (string, error) {
	if c.down.Load() {
		return "", c.outage
	}
	return c.fakeCatalog.Accessor(ctx, token)
}

func restarted(t *testing.T, options Options, state *State) *Authenticator {
	t.Helper()
	g := NewAuthenticator(options)
	g.Restore(state)
	go g.Run(t.Context())
	return g
}

func TestCredentialsThatWereInUseOutlastARestartDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, changes := &fakeCatalog{}, make(chan struct{}, 100)
		options := Options{Methods: []Method{ConsulToken, WorkloadIdentity}, Consul: absentConsul{c, errors.New("down")}, Nomad: c, Changed: func() { changes <- struct{}{} }}
		g, identity := restarted(t, options, &State{}), c.signer(t, "key")(24*time.Hour)
		// The fake's accessor is the token itself.
		enter(t, g, "token", sidecar("web", ""), "")
		enter(t, g, identity, sidecar("shop/web", "1"), "")
		wait(2 * gracePeriod)
		saved := g.State()
		if len(changes) != 3 || strings.Contains(fmt.Sprint(saved), identity) {
			t.Errorf("after %d changes, the memory is %+v", len(changes), saved)
		}

		c.down.Store(true)
		g = restarted(t, options, saved)
		principal := enter(t, g, "token", sidecar("web", ""), "")
		enter(t, g, identity, sidecar("shop/web", "1"), "")
		enter(t, g, "token", sidecar("db", ""), Unverifiable)
		enter(t, g, "unseen", sidecar("web", ""), Unverifiable)
		wait(gracePeriod + time.Minute)
		enter(t, restarted(t, options, saved), "token", sidecar("web", ""), Unverifiable)

		c.revoked.Store(true)
		c.down.Store(false)
		wait(2 * defaultInterval)
		expect(t, context.Cause(principal.Context()), Forbidden)
		if left := g.State(); len(left.Allocations) > 0 || len(left.Tokens) > 1 {
			t.Errorf("what was revoked is still in %+v", left)
		}
	})
}

func TestWhetherATokenIsNeededWhileConsulIsDownAtTheStart(t *testing.T) {
	down := errors.New("down")
	for name, c := range map[string]struct {
		saved  State
		outage error
		want   Reason
	}{
		"ACLs were on":               {State{ACLsKnown: true, ACLsOn: true}, ErrProbablyNoACLs, Missing},
		"ACLs were off":              {State{ACLsKnown: true}, down, ""},
		"Muster has a token":         {State{}, down, Unverifiable},
		"Muster has no token either": {State{}, ErrProbablyNoACLs, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				consul := absentConsul{&fakeCatalog{}, c.outage}
				consul.down.Store(true)
				g := restarted(t, Options{Consul: consul}, &c.saved)
				principal := enter(t, g, "", sidecar("web", ""), c.want)
				if g.State().ACLsKnown != c.saved.ACLsKnown {
					t.Error("a guess would be saved")
				}
				consul.down.Store(false)
				if wait(2 * probePause); c.want == "" {
					expect(t, context.Cause(principal.Context()), Missing)
				}
			})
		})
	}
}

type catalogAt struct {
	*fakeCatalog
	address string
}

func (c catalogAt) Location() catalog.Location {
	return catalog.Location{Addresses: []string{c.address}}
}

func TestWhatAnotherCatalogConfirmedIsNotRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &fakeCatalog{}
		at := func(consul, nomad string) Options {
			return Options{Methods: []Method{ConsulToken, WorkloadIdentity}, Consul: catalogAt{c, consul}, Nomad: catalogAt{c, nomad}}
		}
		g, identity := restarted(t, at("staging", "staging"), &State{}), c.signer(t, "key")(time.Hour)
		enter(t, g, "token", sidecar("web", ""), "")
		enter(t, g, identity, sidecar("shop/web", "1"), "")
		saved := g.State()

		if m := restarted(t, at("production", "staging"), saved).State(); len(m.Tokens) > 0 || len(m.Allocations) == 0 {
			t.Errorf("with another Consul, it restores %+v", m)
		}
		if m := restarted(t, at("staging", "production"), saved).State(); len(m.Tokens) == 0 || len(m.Allocations) > 0 || string(m.SigningKeys) == string(saved.SigningKeys) {
			t.Errorf("with another Nomad, it restores %+v", m)
		}
	})
}
