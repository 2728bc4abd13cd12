// Package certs keeps a fresh leaf for each identity that a connected proxy has.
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
	// longestPause is between attempts that fail, or that find the issuer with nothing newer yet.
	longestPause = time.Minute
	// gracePeriod is how long a leaf outlives its last holder, which may restart while its issuer is down.
	gracePeriod = 15 * time.Minute
)

// Store is safe for concurrent use.
type Store struct {
	publish  func(mesh.Identity, *mesh.Leaf)
	problems *problem.Log[mesh.Identity]

	mu      sync.Mutex
	issuers mesh.Issuers
	active  map[mesh.Authority]string
	kept    map[mesh.Identity]*keeper
}

// keeper is one identity's leaf, and who holds it. The store's lock guards it.
type keeper struct {
	// tokens has one for each holder, the newest last.
	tokens []string
	// failures counts the attempts that failed since a token last came. Each moves on to the next.
	failures int
	leaf     *mesh.Leaf
	wake     chan struct{}
	stop     context.CancelFunc
	// idle runs while there is no holder, and nothing is renewed.
	idle *time.Timer
}

// New returns a store that publishes each new leaf, and nil for one that has had no holder for a while.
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
	if k.tokens = slices.Delete(k.tokens, i, i+1); len(k.tokens) > 0 {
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

// token is the newest at first. A member of a fleet may have one that Consul signs no leaf for.
func (k *keeper) token() string {
	var distinct []string
	for _, token := range slices.Backward(k.tokens) {
		if token != "" && !slices.Contains(distinct, token) {
			if distinct = append(distinct, token); len(distinct) > k.failures {
				return token
			}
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

// Follow has leaves replaced once their authority signs with another certificate.
func (s *Store) Follow(state mesh.State) {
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

func (s *Store) keep(ctx context.Context, id mesh.Identity, k *keeper) {
	// Half of a leaf's life is left for outages. The spread keeps leaves that came together apart.
	share := 0.4 + 0.1*rand.Float64() //nolint:gosec // It is no secret.
	for pause := firstPause; ; {
		leaf, token, wait := s.due(id, k, share)
		if wait <= 0 {
			if s.renew(ctx, id, k, token) {
				pause = firstPause
			}
			if _, _, wait = s.due(id, k, share); wait <= 0 {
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

// due says how long the leaf may stay.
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
	if isNew = k.leaf == nil || k.leaf.Chain != leaf.Chain; isNew {
		k.leaf = &leaf
		s.publish(id, k.leaf)
	}
	return isNew
}

// failure is the problem of an identity whose leaf cannot be issued. The current leaf may be nil.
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
	return len(signers) == 0 || slices.ContainsFunc(Parse(chain), func(c *x509.Certificate) bool { return c.CheckSignatureFrom(signers[0]) == nil })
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

// Expiries lists when each leaf that is held expires.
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
