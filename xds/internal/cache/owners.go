package cache

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
)

func (s *registeredSidecar) owner() auth.Proxy {
	return auth.Proxy{Service: auth.Service{Source: s.Source, Name: s.Service}, Allocation: s.Allocation}
}

func (t *tables) rivals(client Client) (owners []auth.Proxy) {
	for _, s := range merged.Candidates(client.identity, t.answering(client)) {
		owners = append(owners, s.owner())
	}
	slices.SortFunc(owners, func(a, b auth.Proxy) int {
		return cmp.Or(merged.CompareNames(a.Service.Name, b.Service.Name), cmp.Compare(a.Service.Source, b.Service.Source), cmp.Compare(a.Allocation, b.Allocation))
	})
	if owners = slices.Compact(owners); len(owners) < 2 {
		return nil
	}
	return owners
}
