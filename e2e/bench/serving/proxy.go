package main

import (
	"fmt"
	"slices"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// proxy asks as Envoy does: for all clusters, their endpoints, all listeners, and then their routes.
// It accepts everything at once.
type proxy struct {
	role role
	node *corev3.Node
	// reporter is nil unless it reports traffic.
	reporter *reporter

	mu   sync.Mutex
	subs [kinds]subscription
}

type subscription struct {
	asked   bool
	version string
	// names is sorted, and empty for a wildcard.
	names []string
	held  map[string]holding
}

type holding struct {
	*resource
	version string
}

// follow runs a stream until it fails. It calls ready after each response that leaves it lacking nothing.
func (p *proxy) follow(w stream, l *load, ready func()) error {
	if err := p.open(w); err != nil {
		return err
	}
	for {
		r, err := w.receive()
		if err != nil {
			return err
		}
		if err := p.accept(w, r, l, ready); err != nil {
			return err
		}
	}
}

// open asks at once for all that was asked for on an earlier stream.
func (p *proxy) open(w stream) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.subs[clusters].asked = true
	for k := range kinds {
		if s := &p.subs[k]; s.asked {
			if err := w.request(k, s, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *proxy) accept(w stream, r response, l *load, ready func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	k, err := kindOf(r.typeURL)
	if err != nil {
		return err
	}
	s := &p.subs[k]
	l.received[k].Add(int64(len(r.resources)))
	fresh, err := s.take(k, r, l.pool)
	if err != nil {
		return err
	}
	if k.isRoot() {
		if err := p.ask(w, k+1, s.needs()); err != nil {
			return err
		}
	}
	if err := w.request(k, s, r.nonce); err != nil {
		return err
	}
	if k == endpoints {
		l.acknowledged(fresh)
	}
	if p.subs[routes].isWhole() && p.subs[endpoints].isWhole() {
		ready()
	} else if p.subs[endpoints].isWhole() {
		return p.ask(w, listeners, nil)
	}
	return nil
}

func (p *proxy) ask(w stream, k kind, names []string) error {
	s := &p.subs[k]
	if s.asked && slices.Equal(s.names, names) {
		return nil
	}
	s.asked, s.names = true, names
	return w.request(k, s, "")
}

// take returns the resources that differ from what was held.
func (s *subscription) take(k kind, r response, known *pool) (fresh []*resource, err error) {
	if s.held == nil {
		s.held = map[string]holding{}
	} else if r.complete && k.isRoot() {
		clear(s.held)
	}
	for _, name := range r.removed {
		delete(s.held, name)
	}
	for _, each := range r.resources {
		content, err := known.ofBody(k, each.GetResource().GetValue())
		if err != nil {
			return nil, err
		}
		if s.held[content.Name].resource != content {
			fresh = append(fresh, content)
		}
		s.held[content.Name] = holding{content, each.GetVersion()}
	}
	s.version = r.version
	return fresh, nil
}

func (s *subscription) needs() (names []string) {
	for _, h := range s.held {
		names = append(names, h.Needs...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *subscription) isWhole() bool { return s.asked && len(s.held) >= len(s.names) }

// verify fails unless the proxy holds these, byte for byte, and nothing else.
func (p *proxy) verify(want []*resource) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range want {
		if p.subs[r.Kind].held[r.Name].resource != r {
			return fmt.Errorf("proxy %s lacks the right %s %s", p.node.GetId(), typeURLs[r.Kind], r.Name)
		}
	}
	held := 0
	for k := range kinds {
		held += len(p.subs[k].held)
	}
	if held != len(want) {
		return fmt.Errorf("proxy %s holds %d resources, want %d", p.node.GetId(), held, len(want))
	}
	return nil
}
