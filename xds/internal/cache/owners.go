package cache

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/merged"
)

func (t *tables) ownerOf(key merged.SidecarKey) auth.Proxy {
	sidecar := t.sidecars.Get(key)
	return auth.Proxy{Service: auth.Service{Source: sidecar.Source, Name: key.Service}, Allocation: sidecar.Allocation}
}

// answering finds the sidecars that an alias can mean to a client.
func (t *tables) answering(client Client) func(merged.Alias) []merged.SidecarKey {
	if client.owner == (auth.Proxy{}) {
		return t.aliases.Members
	}
	return func(alias merged.Alias) []merged.SidecarKey {
		return slices.DeleteFunc(slices.Clone(t.aliases.Members(alias)), func(key merged.SidecarKey) bool { return t.ownerOf(key) != client.owner })
	}
}

func (t *tables) rivals(client Client) (owners []auth.Proxy) {
	for _, key := range merged.Candidates(client.identity, t.answering(client)) {
		owners = append(owners, t.ownerOf(key))
	}
	slices.SortFunc(owners, func(a, b auth.Proxy) int {
		return cmp.Or(merged.CompareNames(a.Service.Name, b.Service.Name), cmp.Compare(a.Service.Source, b.Service.Source), cmp.Compare(a.Allocation, b.Allocation))
	})
	if owners = slices.Compact(owners); len(owners) < 2 {
		return nil
	}
	return owners
}
