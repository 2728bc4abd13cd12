package certs

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/internal/model/mesh"
)

const lifetime = 10 * time.Hour

var web = mesh.Identity{Authority: mesh.BuiltIn}

// authority is an issuer, and the record of what a store did with it.
type authority struct {
	mu      sync.Mutex
	key     ed25519.PrivateKey
	root    *x509.Certificate
	failure error
	// lacksHosts is that of the leaves that it issues.
	lacksHosts string
	tokens     []string
	leaf       *mesh.Leaf
}

func (a *authority) sign(template *x509.Certificate) string {
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.key.Public(), a.key)
	if err != nil {
		panic(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func (a *authority) rotate() mesh.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, a.key, _ = ed25519.GenerateKey(nil)
	a.root = &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	return mesh.State{Settings: mesh.Settings{BuiltIn: mesh.Trust{Active: a.sign(a.root)}}}
}

func (a *authority) Issue(_ context.Context, _ mesh.Identity, token string) (mesh.Leaf, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.tokens = append(a.tokens, token); token == "powerless" {
		return mesh.Leaf{}, errors.New("permission denied")
	}
	return mesh.Leaf{Chain: a.sign(&x509.Certificate{}), NotBefore: time.Now(), NotAfter: time.Now().Add(lifetime), LacksHosts: a.lacksHosts}, a.failure
}

func (a *authority) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = err
}

// after lets some time pass, and returns the leaf that is then published.
func (a *authority) after(wait time.Duration) *mesh.Leaf {
	time.Sleep(wait)
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.leaf
}

func withStore(t *testing.T, scenario func(*testing.T, *Store, *authority)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		a := &authority{}
		s := New(func(_ mesh.Identity, leaf *mesh.Leaf) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.leaf = leaf
		}, zap.NewNop())
		s.SetIssuers(mesh.Issuers{mesh.BuiltIn: a})
		s.SetMesh(a.rotate())
		scenario(t, s, a)
	})
}

func TestALeafIsSharedRenewedAndDroppedWithItsLastHolder(t *testing.T) {
	withStore(t, func(t *testing.T, s *Store, a *authority) {
		releaseFirst := s.Acquire(web, "first")
		first := a.after(0)
		releaseSecond := s.Acquire(web, "second")
		releaseAnonymous := s.Acquire(web, "")
		if first == nil || a.after(lifetime*39/100) != first {
			t.Fatal("the leaf is missing, or was replaced early")
		}
		releaseFirst()
		if a.after(lifetime*12/100) == first || !slices.Equal(a.tokens, []string{"first", "second"}) {
			t.Errorf("at half of its life, it has been asked for with %q", a.tokens)
		}
		releaseSecond()
		releaseAnonymous()
		kept := a.after(gracePeriod / 2)
		releaseAgain := s.Acquire(web, "third")
		if kept == nil || a.after(gracePeriod) != kept {
			t.Error("a proxy that comes back needs a new leaf")
		}
		if releaseAgain(); len(s.Expiries()) > 0 || a.after(gracePeriod) != nil {
			t.Error("the leaf outlives its holders for good")
		}
	})
}

func TestOneHoldersTokenDoesNotStopRenewalForTheOthers(t *testing.T) {
	withStore(t, func(t *testing.T, s *Store, a *authority) {
		defer s.Acquire(web, "good")()
		first := a.after(0)
		defer s.Acquire(web, "powerless")()
		if a.after(lifetime*51/100) == first || len(s.Problems()) > 0 {
			t.Errorf("the leaf is not renewed: %v", s.Problems())
		}
	})
}

func TestANewSignerReplacesTheLeafAtOnce(t *testing.T) {
	withStore(t, func(t *testing.T, s *Store, a *authority) {
		defer s.Acquire(web, "")()
		a.after(0)
		rotated := a.rotate()
		if s.SetMesh(rotated); !chainsTo(a.after(0).Chain, rotated.BuiltIn.Active) {
			t.Error("the leaf is still the old signer's")
		}
	})
}

func TestAnOutageKeepsTheLeafAndIsAProblem(t *testing.T) {
	withStore(t, func(t *testing.T, s *Store, a *authority) {
		defer s.Acquire(web, "")()
		first := a.after(0)
		a.fail(errors.New("down"))
		if a.after(lifetime*6/10) != first || len(s.Problems()) != 1 || len(a.tokens) > 150 {
			t.Fatalf("after %d attempts the problems are %v", len(a.tokens), s.Problems())
		}
		if a.fail(nil); a.after(longestPause) == first || len(s.Problems()) > 0 {
			t.Errorf("it has not recovered: %v", s.Problems())
		}
	})
}

func TestALeafWithoutItsHostsIsALastResort(t *testing.T) {
	withStore(t, func(t *testing.T, s *Store, a *authority) {
		lack := func(reason string) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.lacksHosts = reason
		}
		lack("no server answers")
		defer s.Acquire(web, "")()
		if a.after(0) == nil || len(s.Problems()) != 1 {
			t.Fatalf("there is no leaf to begin with, or the problems are %v", s.Problems())
		}
		lack("")
		whole := a.after(longestPause)
		if whole.LacksHosts != "" || len(s.Problems()) > 0 {
			t.Fatalf("it is not asked for again: %v", s.Problems())
		}
		lack("no server answers")
		if a.after(lifetime*9/10) != whole {
			t.Error("a leaf that has its hosts is given up while it is valid")
		}
		if last := a.after(lifetime / 10); last == whole || !last.NotAfter.After(time.Now()) {
			t.Error("a leaf that has expired is kept")
		}
	})
}
