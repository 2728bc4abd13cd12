// Package certs keeps a fresh leaf certificate for each identity that a connected proxy has.
package certs

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

const (
	issueTimeout = time.Minute
	firstPause   = 250 * time.Millisecond
	// longestPause bounds the wait after an attempt that fails, or that finds the issuer with nothing newer yet.
	longestPause = time.Minute
	// gracePeriod is how long a leaf outlives its last proxy, which may restart while its issuer is down.
	gracePeriod = 15 * time.Minute
)

// Store issues and renews the leaves that are in use. It is safe for concurrent use.
type Store struct {
	publish  func(mesh.Identity, *mesh.Leaf)
	problems *problem.Log[mesh.Identity]

	mu      sync.Mutex
	issuers mesh.Issuers
	// active has the certificate that each authority now signs with.
	active map[mesh.Authority]string
	kept   map[mesh.Identity]*keeper
}

// keeper is one identity's leaf, and the proxies that use it. The store's lock guards it.
type keeper struct {
	// tokens has that of each proxy which uses the leaf, the newest last.
	tokens []string
	// failures counts the attempts that failed since a new token last came. Each moves on to the next token.
	failures int
	leaf     *mesh.Leaf
	wake     chan struct{}
	stop     context.CancelFunc
	// idle ends the grace period. It runs while no proxy uses the leaf, and nothing is renewed then.
	idle *time.Timer
}

// New returns a store that publishes each new leaf, and nil for one that no proxy has used for a while.
func New(publish func(mesh.Identity, *mesh.Leaf), logger *zap.Logger) *Store {
	return &Store{publish: publish, problems: problem.NewOutageLog[mesh.Identity](logger), kept: map[mesh.Identity]*keeper{}}
}

// Acquire has a leaf kept fresh until release is called. The token is the proxy's, if it has one.
func (s *Store) Acquire(id mesh.Identity, token string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.kept[id]
	if k == nil {
		k = &keeper{wake: make(chan struct{}, 1)}
		s.kept[id] = k
	}
	if len(k.tokens) == 0 {
		if k.idle != nil {
			k.idle.Stop()
		}
		ctx, stop := context.WithCancel(context.Background())
		k.stop, k.idle = stop, nil
		go s.keep(ctx, id, k)
	} else if !slices.Contains(k.tokens, token) {
		k.failures = 0
		k.signal()
	}
	k.tokens = append(k.tokens, token)
	return func() { s.release(id, k, token) }
}

func (s *Store) release(id mesh.Identity, k *keeper, token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(k.tokens, token)
	k.tokens = slices.Delete(k.tokens, i, i+1)
	if len(k.tokens) > 0 {
		return
	}
	k.stop()
	s.problems.Set(id, nil)
	var idle *time.Timer
	idle = time.AfterFunc(gracePeriod, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if k.idle == idle {
			delete(s.kept, id)
			s.publish(id, nil)
		}
	})
	k.idle = idle
}

// token returns the token for the next attempt: the newest at first, and the next after each failure.
// A member of a fleet may have one that Consul signs no leaf for.
func (k *keeper) token() string {
	var distinct []string
	for _, token := range slices.Backward(k.tokens) {
		if token != "" && !slices.Contains(distinct, token) {
			distinct = append(distinct, token)
		}
		if len(distinct) > k.failures {
			break
		}
	}
	if len(distinct) == 0 {
		return ""
	}
	return distinct[k.failures%len(distinct)]
}

func (k *keeper) signal() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// SetIssuers replaces the issuers that further leaves come from.
func (s *Store) SetIssuers(issuers mesh.Issuers) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.issuers = issuers
}

// SetMesh takes in the state of the mesh, and has leaves replaced once their authority signs with another certificate.
func (s *Store) SetMesh(state mesh.State) {
	active := map[mesh.Authority]string{mesh.Consul: state.Trust(mesh.Consul).Active, mesh.BuiltIn: state.Trust(mesh.BuiltIn).Active}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !maps.Equal(active, s.active) {
		s.active = active
		for _, k := range s.kept {
			k.signal()
		}
	}
}

// keep renews one leaf whenever it is due, until ctx ends.
func (s *Store) keep(ctx context.Context, id mesh.Identity, k *keeper) {
	// Half of a leaf's life is left for outages. The spread keeps leaves that came together apart.
	share := 0.4 + 0.1*rand.Float64() //nolint:gosec // It is no secret.
	for pause := firstPause; ; {
		leaf, token, wait := s.due(id, k, share)
		if wait <= 0 {
			renewed := s.renew(ctx, id, k, token)
			if renewed {
				pause = firstPause
			}
			_, _, wait = s.due(id, k, share)
			if wait <= 0 {
				wait, pause = pause, min(2*pause, longestPause)
				if leaf != nil {
					wait = min(wait, max(firstPause, leaf.NotAfter.Sub(leaf.NotBefore)/50))
				}
			}
		}
		select {
		case <-time.After(wait):
		case <-k.wake:
			pause = firstPause
		case <-ctx.Done():
			return
		}
	}
}

// due returns the leaf, the token to renew it with, and how long it may stay: until that share of its life has passed.
func (s *Store) due(id mesh.Identity, k *keeper, share float64) (leaf *mesh.Leaf, token string, wait time.Duration) {
	s.mu.Lock()
	leaf, token = k.leaf, k.token()
	active := s.active[id.Authority]
	s.mu.Unlock()
	if leaf == nil || !chainsTo(leaf.Chain, active) {
		return leaf, token, 0
	}
	return leaf, token, time.Until(leaf.NotBefore.Add(time.Duration(share * float64(leaf.NotAfter.Sub(leaf.NotBefore)))))
}

// renew asks the issuer once, and publishes the leaf if it is a new one.
func (s *Store) renew(ctx context.Context, id mesh.Identity, k *keeper, token string) (isNew bool) {
	leaf, err := mesh.Leaf{}, errors.New("there is no such authority")
	s.mu.Lock()
	issuer := s.issuers[id.Authority]
	s.mu.Unlock()
	if issuer != nil {
		issuing, cancel := context.WithTimeout(ctx, issueTimeout)
		defer cancel()
		leaf, err = issuer.Issue(issuing, id, token)
	}
	if err == nil && time.Now().After(leaf.NotAfter) {
		err = errors.New("the authority gave one that has expired")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		k.failures++
		s.problems.Set(id, []catalog.Problem{failure(id, k.leaf, err)})
		return false
	}
	s.problems.Set(id, nil)
	isNew = k.leaf == nil || k.leaf.Chain != leaf.Chain
	if isNew {
		k.leaf = &leaf
		s.publish(id, k.leaf)
	}
	return isNew
}

// failure is the problem of a leaf that cannot be issued. The current one may be nil.
func failure(id mesh.Identity, current *mesh.Leaf, err error) catalog.Problem {
	about := problem.Service(id.Service)
	if id.Gateway {
		about = problem.Gateway(id.Service.Name)
	}
	cause := fmt.Sprintf("its certificate cannot be issued: %v", err)
	p := problem.Error(about, string(id.Authority), cause, "remove the cause and it is asked for again by itself; until then ")
	p.Kind = catalog.ProblemCertificateNotIssued
	if current == nil {
		p.Fix += "a proxy that has none cannot enter the mesh"
		return p
	}
	p.Until = current.NotAfter.UTC()
	p.Fix += "its proxies keep the one that expires at " + p.Until.Format(time.RFC3339)
	if time.Now().Before(p.Until) {
		p.Severity = catalog.SeverityWarning
	}
	return p
}

// chainsTo reports whether the key of the active certificate signed any in a chain.
func chainsTo(chain, active string) bool {
	signers := Parse(active)
	signedByIt := func(c *x509.Certificate) bool { return c.CheckSignatureFrom(signers[0]) == nil }
	return len(signers) == 0 || slices.ContainsFunc(Parse(chain), signedByIt)
}

// Parse returns the certificates in a PEM text.
func Parse(text string) (all []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, certificate)
		}
	}
	return all
}

// Problems lists the leaves that cannot be issued.
func (s *Store) Problems() []catalog.Problem { return s.problems.All() }

// Expiries lists when each leaf that is in use expires.
func (s *Store) Expiries() (all []time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.kept {
		if k.leaf != nil && len(k.tokens) > 0 {
			all = append(all, k.leaf.NotAfter)
		}
	}
	return all
}
