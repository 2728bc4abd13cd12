package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/internal/store"
)

// The values of the store that are not folders.
const (
	ConsulStore = "consul"
	NomadStore  = "nomad"
)

func (c *Config) storePrefix() string { return cmp.Or(c.StorePrefix, "muster") }

// UsesACME reports whether any fleet has a resolver.
func (c *Config) UsesACME() bool {
	return slices.ContainsFunc(c.Gateways, func(g Gateway) bool { return len(g.ACME) > 0 })
}

// CheckStore finds the mistakes in the store's keys.
func (c *Config) CheckStore() error {
	if err := store.CheckPrefix(c.storePrefix()); err != nil {
		return fmt.Errorf("store_prefix: %w", err)
	}
	return nil
}

// OpenStore returns the store that replicas share, without contacting it. It is nil if there is neither a store nor a state folder.
// Consul and Nomad are reached as their sources are, or by their own variables if they are no sources.
func (c *Config) OpenStore() (_ *store.Store, err error) {
	var source catalog.Source
	switch stateDir := c.Outages().StateDir; {
	case c.Store == ConsulStore:
		source, err = consul.New(c.Consul.Options)
	case c.Store == NomadStore:
		source, err = nomad.New(c.Nomad.Options)
	case c.Store != "":
		return store.New(store.Folder(c.Store), ""), nil
	case stateDir != "":
		return store.New(store.Folder(filepath.Join(stateDir, "store")), ""), nil
	default:
		return nil, nil //nolint:nilnil // A server needs none until it has something to keep.
	}
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	return store.New(source.(store.Provider).StoreBackend(), c.storePrefix()), nil
}
