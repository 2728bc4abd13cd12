package e2e

import (
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/store/storetest"
)

// The rights that the manual asks for.
const (
	consulStoreRules = `key_prefix "muster/" { policy = "write" }
session_prefix "" { policy = "write" }`
	nomadStoreRules = `namespace "default" {
  variables {
    path "muster/*" { capabilities = ["read", "list", "write", "destroy"] }
  }
}`
)

// testStore holds a catalog's store to the contract with the first token. With the others, and once the agent is gone, it must not look empty.
func testStore(t *testing.T, agent *rig.Process, source func(token string) (catalog.Source, error), token string, lesser ...string) {
	t.Helper()
	open := func(token string) *store.Store {
		opened, err := source(token)
		rig.Check(t, err)
		return store.New(opened.(store.Provider).StoreBackend(), "muster")
	}
	storetest.Contract(t, func() *store.Store { return open(token) })
	opened, err := source(token)
	rig.Check(t, err)
	lease, err := opened.(store.Provider).StoreBackend().Acquire(t.Context(), "muster/locks/renewed")
	rig.Check(t, err)
	rig.Check(t, lease.Renew(t.Context()))
	rig.Check(t, lease.Release(t.Context()))
	if lease.Renew(t.Context()) == nil {
		t.Error("a lease that has ended was renewed")
	}
	expectUnreadable := func(s *store.Store) {
		t.Helper()
		entry, getErr := s.Get(t.Context(), "list/b")
		entries, listErr := s.List(t.Context(), "list")
		if getErr == nil && entry.Value == "" || listErr == nil && len(entries) == 0 {
			t.Errorf("Get: %+v, %v; List: %+v, %v", entry, getErr, entries, listErr)
		}
	}
	for _, token := range lesser {
		expectUnreadable(open(token))
	}
	agent.Kill()
	expectUnreadable(open(token))
}

func TestStoreInConsul(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	source := func(token string) (catalog.Source, error) {
		return consul.New(consul.Options{Address: rig.Local(rig.FreePort(t)) + "," + agent.Addr, Token: token})
	}
	testStore(t, agent.Process, source, agent.NewToken(t, "store", consulStoreRules).SecretID,
		"", agent.NewToken(t, "other", `key_prefix "other/" { policy = "write" }`).SecretID)
}

func TestStoreInNomad(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	source := func(token string) (catalog.Source, error) {
		return nomad.New(nomad.Options{Address: agent.Addr, Token: token})
	}
	testStore(t, agent.Process, source, agent.NewToken(t, "store", nomadStoreRules).SecretID,
		"", agent.NewToken(t, "jobs", `namespace "default" { capabilities = ["read-job"] }`).SecretID,
		agent.NewToken(t, "writer", `namespace "default" {
  variables {
    path "muster/*" { capabilities = ["write"] }
  }
}`).SecretID)
}
