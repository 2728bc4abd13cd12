package auth

import (
	"fmt"
	"slices"
)

// MaxWaiting bounds the passes of one credential that are good for no proxy yet. Time cannot: a
// proxy may wait for its registration.
const MaxWaiting = 256

// holder is the same for every pass of one credential, even one that is renewed.
type holder struct {
	allocation string
	secret     Digest
}

func (p *Principal) holder() holder {
	if p.method == WorkloadIdentity {
		return holder{allocation: p.workload.Allocation}
	}
	if p.method == Certificate {
		return holder{secret: DigestOf(string(p.presented.Chain[0].RawSubjectPublicKeyInfo))}
	}
	return holder{secret: DigestOf(p.presented.Token)}
}

// waiting has each holder's oldest first. It is guarded by the guard's mutex.
type waiting map[holder][]*Principal

// add makes room by ending the oldest, so that forgotten proxies cannot keep out a new one.
func (w waiting) add(p *Principal) {
	if p.method == None {
		return
	}
	h := p.holder()
	if len(w[h]) == MaxWaiting {
		oldest := w[h][0]
		oldest.end(&Refusal{Reason: OverLimit, Told: fmt.Sprintf("more than %d streams with this credential wait to be served", MaxWaiting)})
		w.remove(oldest)
	}
	w[h] = append(w[h], p)
}

func (w waiting) remove(p *Principal) {
	h := p.holder()
	if w[h] = slices.DeleteFunc(w[h], func(other *Principal) bool { return other == p }); len(w[h]) == 0 {
		delete(w, h)
	}
}

// WhenAuthorized has a function called each time that Authorize succeeds, or at once if no
// credential is required. It must come before Authorize.
func (p *Principal) WhenAuthorized(then func()) {
	if p.authorized = then; p.method == None {
		then()
	}
}

func (p *Principal) stopWaiting() {
	p.guard.mu.Lock()
	p.guard.waiting.remove(p)
	p.guard.mu.Unlock()
	if p.authorized != nil {
		p.authorized()
	}
}

// WhileQueued leaves the pass out of [MaxWaiting] during a delay that is the server's own, and
// bounded. In a storm, proxies that share a token would otherwise end each other before their turns.
func (p *Principal) WhileQueued(delay func() error) error {
	g := p.guard
	g.mu.Lock()
	g.waiting.remove(p)
	g.mu.Unlock()
	if err := delay(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting.add(p)
	return nil
}
