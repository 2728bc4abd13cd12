package auth

import "slices"

// MaxWaiting bounds the principals of one credential that are authorised for no proxy yet. A time limit would not do,
// as a proxy may wait for its registration.
const MaxWaiting = 256

// credentialID returns a key that is the same for every principal of one credential, even one that is renewed.
func (p *Principal) credentialID() Digest {
	if p.method == WorkloadIdentity {
		return DigestOf("allocation " + p.workload.Allocation) // No token has a space.
	}
	if p.method == Certificate {
		return DigestOf(string(p.credential.Chain[0].RawSubjectPublicKeyInfo))
	}
	return DigestOf(p.credential.Token)
}

// waitingList has each credential's unauthorised principals, the oldest first. The authenticator's mutex guards it.
type waitingList map[Digest][]*Principal

// add lists a principal. It makes room by ending the oldest, so that forgotten proxies cannot keep out a new one.
func (w waitingList) add(p *Principal) {
	if p.method == None {
		return
	}
	id := p.credentialID()
	if len(w[id]) == MaxWaiting {
		oldest := w[id][0]
		oldest.cancel(LimitExceeded("more than %d streams with this credential wait to be served", MaxWaiting))
		w.remove(oldest)
	}
	w[id] = append(w[id], p)
}

func (w waitingList) remove(p *Principal) {
	id := p.credentialID()
	w[id] = slices.DeleteFunc(w[id], func(other *Principal) bool { return other == p })
	if len(w[id]) == 0 {
		delete(w, id)
	}
}

// WhenAuthorized has a function called each time that Authorize succeeds, or at once if no credential is required. It
// must be called before Authorize.
func (p *Principal) WhenAuthorized(then func()) {
	p.onAuthorized = then
	if p.method == None {
		then()
	}
}

// stopWaiting takes a principal that has been authorised off the waiting list.
func (p *Principal) stopWaiting() {
	p.authenticator.mu.Lock()
	p.authenticator.waiting.remove(p)
	p.authenticator.mu.Unlock()
	if p.onAuthorized != nil {
		p.onAuthorized()
	}
}

// WhileQueued runs a delay that is the server's own, and bounded, during which the principal does not count towards
// [MaxWaiting]. In a storm, proxies that share a token would otherwise end each other before their turns.
func (p *Principal) WhileQueued(delay func() error) error {
	a := p.authenticator
	a.mu.Lock()
	a.waiting.remove(p)
	a.mu.Unlock()
	if err := delay(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting.add(p)
	return nil
}
