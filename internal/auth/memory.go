package auth

import (
	"encoding/json"
	"time"

	"github.com/muster/muster/catalog"
)

// Memory is what the catalogs have vouched for, to be kept across a restart. It holds no secret:
// a token is there only as its digest. It is a saved format, whose fields are matched by name.
type Memory struct {
	// ACLsKnown says that Consul has told whether its ACLs are on.
	ACLsKnown, ACLsOn   bool
	Tokens, Allocations []Vouched
	// SigningKeys are Nomad's public ones, as a JSON Web Key Set.
	SigningKeys []byte
	// Consul and Nomad are the catalogs that said so.
	Consul, Nomad catalog.Location
}

// Vouched is a yes about a token, a token's right, or an allocation.
type Vouched struct {
	Token              Digest
	Resource           Resource
	Allocation, Answer string
	LastUsed           time.Time
}

// Memory returns what [Guard.Recall] takes.
func (g *Guard) Memory() *Memory {
	m := &Memory{Tokens: g.tokens.list(), Allocations: g.allocations.list()}
	m.Consul, m.Nomad = catalog.LocationOf(g.options.Consul), catalog.LocationOf(g.options.Nomad)
	g.keys.mu.Lock()
	m.SigningKeys, _ = json.Marshal(g.keys.keys) // They were read from JSON.
	g.keys.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	m.ACLsKnown, m.ACLsOn = g.aclsKnown, g.aclsOn
	return m
}

// Recall comes before Run and any client. What it is given counts only while a catalog cannot be
// asked, and not at all if it was another Consul or Nomad that said it.
func (g *Guard) Recall(m *Memory) {
	if !m.Consul.Differs(catalog.LocationOf(g.options.Consul)) {
		g.aclsKnown, g.aclsOn = m.ACLsKnown, m.ACLsOn
		g.tokens.recall(m.Tokens)
	}
	if !m.Nomad.Differs(catalog.LocationOf(g.options.Nomad)) {
		_ = json.Unmarshal(m.SigningKeys, &g.keys.keys) // Without them, identities wait for Nomad.
		g.allocations.recall(m.Allocations)
	}
}

func (fs *facts) list() (all []Vouched) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.known {
		v := Vouched{Token: f.token, Resource: f.resource, Allocation: f.allocation, Answer: f.answer, LastUsed: f.used}
		if len(f.holders) > 0 {
			v.LastUsed = time.Now()
		}
		if !f.checked.IsZero() {
			all = append(all, v)
		}
	}
	return all
}

func (fs *facts) recall(all []Vouched) {
	for _, v := range all {
		if q := (question{v.Token, v.Resource, v.Allocation}); time.Since(v.LastUsed) <= memory {
			fs.known[q] = &fact{question: q, answer: v.Answer, checked: time.Now().Add(-fs.interval), used: v.LastUsed, holders: map[*Principal]bool{}}
		}
	}
}
