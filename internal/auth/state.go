package auth

import (
	"encoding/json"
	"time"

	"github.com/muster/muster/catalog"
)

// State is what the catalogs have confirmed, to be kept across a restart. It has no secret: a token is there only as
// its digest. It is a saved format, whose fields are matched by name.
type State struct {
	// ACLsKnown says that Consul has told whether its ACLs are on.
	ACLsKnown, ACLsOn   bool
	Tokens, Allocations []SavedCheck
	// SigningKeys are Nomad's public ones, as a JSON Web Key Set.
	SigningKeys []byte
	// Consul and Nomad are the catalogs that said so.
	Consul, Nomad catalog.Location
}

// SavedCheck is a catalog's yes about a token, a token's right, or an allocation.
type SavedCheck struct {
	Token              Digest
	Resource           Resource
	Allocation, Answer string
	LastUsed           time.Time
}

// State returns what [Authenticator.Restore] takes.
func (a *Authenticator) State() *State {
	s := &State{Tokens: a.tokens.list(), Allocations: a.allocations.list()}
	s.Consul, s.Nomad = catalog.LocationOf(a.options.Consul), catalog.LocationOf(a.options.Nomad)
	a.keys.mu.Lock()
	s.SigningKeys, _ = json.Marshal(a.keys.keys) // They were read from JSON.
	a.keys.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	s.ACLsKnown, s.ACLsOn = a.aclsKnown, a.aclsOn
	return s
}

// Restore loads a saved state, and must be called before Run and any client. The state counts only while a catalog
// cannot be asked, and not at all if it is from another Consul or Nomad.
func (a *Authenticator) Restore(s *State) {
	if !s.Consul.Differs(catalog.LocationOf(a.options.Consul)) {
		a.aclsKnown, a.aclsOn = s.ACLsKnown, s.ACLsOn
		a.tokens.restore(s.Tokens)
	}
	if !s.Nomad.Differs(catalog.LocationOf(a.options.Nomad)) {
		_ = json.Unmarshal(s.SigningKeys, &a.keys.keys) // Without them, identities wait for Nomad.
		a.allocations.restore(s.Allocations)
	}
}

// list returns the checks that a catalog has confirmed.
func (cc *checkCache) list() (all []SavedCheck) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	for _, c := range cc.known {
		v := SavedCheck{Token: c.token, Resource: c.resource, Allocation: c.allocation, Answer: c.answer, LastUsed: c.used}
		if len(c.dependents) > 0 {
			v.LastUsed = time.Now()
		}
		if !c.checked.IsZero() {
			all = append(all, v)
		}
	}
	return all
}

func (cc *checkCache) restore(all []SavedCheck) {
	for _, v := range all {
		if time.Since(v.LastUsed) <= gracePeriod {
			// It is due to be checked again at its first use.
			key, checked := checkKey{v.Token, v.Resource, v.Allocation}, time.Now().Add(-cc.interval)
			cc.known[key] = &check{checkKey: key, answer: v.Answer, checked: checked, used: v.LastUsed, dependents: map[*Principal]bool{}}
		}
	}
}
