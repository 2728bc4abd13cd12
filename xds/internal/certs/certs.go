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
	"github.com/muster/muster/internal/wakeup"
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
	// signers has, in PEM, the certificate that each authority now signs with.
	signers map[mesh.Authority]string
	entries map[mesh.Identity]*entry
}

// entry is one identity's leaf, and the proxies that use it. The store's lock guards it.
type entry struct {
	// tokens has one item for each proxy that uses the leaf, the newest last: its Consul token, or "". Its length counts the users.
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
	return &Store{publish: publish, problems: problem.NewOutageLog[mesh.Identity](logger), entries: map[mesh.Identity]*entry{}}
}

// Acquire has a leaf kept fresh until release is called. The token is the proxy's, if it has one.
func (s *Store) Acquire(id mesh.Identity, token string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	if e == nil {
		e = &entry{wake: make(chan struct{}, 1)}
		s.entries[id] = e
	}
	if len(e.tokens) == 0 {
		if e.idle != nil {
			e.idle.Stop()
		}
		ctx, stop := context.WithCancel(context.Background())
		e.stop, e.idle = stop, nil
		go s.renewLoop(ctx, id, e)
	} else if !slices.Contains(e.tokens, token) {
		e.failures = 0
		e.signal()
	}
	e.tokens = append(e.tokens, token)
	return func() { s.release(id, e, token) }
}

func (s *Store) release(id mesh.Identity, e *entry, token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(e.tokens, token)
	e.tokens = slices.Delete(e.tokens, i, i+1)
	if len(e.tokens) > 0 {
		return
	}
	e.stop()
	s.problems.Set(id, nil)
	var idle *time.Timer
	idle = time.AfterFunc(gracePeriod, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.idle == idle {
			delete(s.entries, id)
			s.publish(id, nil)
		}
	})
	e.idle = idle
}

// token returns the token for the next attempt: the newest at first, and the next after each failure.
// A member of a fleet may have one that Consul signs no leaf for.
func (e *entry) token() string {
	var distinct []string
	for _, token := range slices.Backward(e.tokens) {
		if token != "" && !slices.Contains(distinct, token) {
			distinct = append(distinct, token)
		}
		if len(distinct) > e.failures {
			break
		}
	}
	if len(distinct) == 0 {
		return ""
	}
	return distinct[e.failures%len(distinct)]
}

func (e *entry) signal() { wakeup.Signal(e.wake) }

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
	if !maps.Equal(active, s.signers) {
		s.signers = active
		for _, e := range s.entries {
			e.signal()
		}
	}
}

// renewLoop renews one leaf whenever it is due, until ctx ends.
func (s *Store) renewLoop(ctx context.Context, id mesh.Identity, e *entry) {
	// Half of a leaf's life is left for outages. The jitter stops leaves that were issued together from renewing together.
	renewAt := 0.4 + 0.1*rand.Float64() //nolint:gosec // It is no secret.
	for pause := firstPause; ; {
		leaf, token, wait := s.untilRenewal(id, e, renewAt)
		if wait <= 0 {
			renewed := s.renew(ctx, id, e, token)
			if renewed {
				pause = firstPause
			}
			_, _, wait = s.untilRenewal(id, e, renewAt)
			if wait <= 0 {
				// It is still due, so back off, by at most 2% of the leaf's life.
				wait, pause = pause, min(2*pause, longestPause)
				if leaf != nil {
					wait = min(wait, max(firstPause, leaf.NotAfter.Sub(leaf.NotBefore)/50))
				}
			}
		}
		select {
		case <-time.After(wait):
		case <-e.wake:
			pause = firstPause
		case <-ctx.Done():
			return
		}
	}
}

// untilRenewal returns the leaf, the token to renew it with, and the time until the fraction renewAt of its life has
// passed. That is 0 if there is no leaf, if it lacks its hosts, or if its authority has a new signer.
func (s *Store) untilRenewal(id mesh.Identity, e *entry, renewAt float64) (leaf *mesh.Leaf, token string, wait time.Duration) {
	s.mu.Lock()
	leaf, token = e.leaf, e.token()
	active := s.signers[id.Authority]
	s.mu.Unlock()
	if leaf == nil || leaf.LacksHosts != "" || !chainsTo(leaf.Chain, active) {
		return leaf, token, 0
	}
	return leaf, token, time.Until(leaf.NotBefore.Add(time.Duration(renewAt * float64(leaf.NotAfter.Sub(leaf.NotBefore)))))
}

// renew asks the issuer once, and publishes the leaf if it is a new one.
func (s *Store) renew(ctx context.Context, id mesh.Identity, e *entry, token string) (isNew bool) {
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
		e.failures++
		s.problems.Set(id, []catalog.Problem{failure(id, e.leaf, err)})
		return false
	}
	if leaf.LacksHosts != "" {
		s.makeDoWithoutHosts(id, e, &leaf)
		return false
	}
	s.problems.Set(id, nil)
	isNew = e.leaf == nil || e.leaf.Chain != leaf.Chain
	if isNew {
		e.leaf = &leaf
		s.publish(id, e.leaf)
	}
	return isNew
}

// makeDoWithoutHosts publishes a leaf that lacks its hosts, unless the current one has them and will outlast the next
// attempts. It is called with the lock held.
func (s *Store) makeDoWithoutHosts(id mesh.Identity, e *entry, leaf *mesh.Leaf) {
	p := problem.Error(problem.IngressGateway(id.Service.Name), string(id.Authority),
		"its certificate cannot be issued with host names: "+leaf.LacksHosts,
		"let Muster reach the gRPC port of Consul's servers, and trust the authority of their certificates; until then a new certificate has none, and clients that check them refuse it")
	p.Kind = catalog.ProblemCertificateNotIssued
	s.problems.Set(id, []catalog.Problem{p})
	if e.leaf == nil || e.leaf.Chain != leaf.Chain && (e.leaf.LacksHosts != "" || time.Until(e.leaf.NotAfter) < 2*longestPause) {
		e.leaf = leaf
		s.publish(id, leaf)
	}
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

// chainsTo reports whether the key of the active certificate signed any in a chain. With no active certificate it
// reports true.
func chainsTo(chain, active string) bool {
	signers := Parse(active)
	signedByIt := func(c *x509.Certificate) bool { return c.CheckSignatureFrom(signers[0]) == nil }
	return len(signers) == 0 || slices.ContainsFunc(Parse(chain), signedByIt)
}

// Parse returns the certificates in a PEM text, and skips any block that is not one.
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
	for _, e := range s.entries {
		if e.leaf != nil && len(e.tokens) > 0 {
			all = append(all, e.leaf.NotAfter)
		}
	}
	return all
}
