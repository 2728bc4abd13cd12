package translate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

// Reach is the services that intentions let one service call, at least with some requests. It does not name the caller, so
// those that may call the same services have equal ones and share what is planned from it.
type Reach struct {
	// All says that it is every service but the Exceptions. Without it, it is only those.
	All bool
	// Exceptions are names in lower case, sorted.
	Exceptions lists.Interned[string]
}

// IntentionsBySource says, by source and then by destination, whether an intention lets any request through. The default
// policy stands in for a missing one from anyone to anyone. It is nil while the intentions are not known.
type IntentionsBySource map[string]map[string]bool

// IndexIntentions returns the intentions of a mesh by source.
func IndexIntentions(state mesh.State) IntentionsBySource {
	if state.Access == nil || !state.Access.Known {
		return nil
	}
	index := IntentionsBySource{mesh.Anyone: {mesh.Anyone: state.DefaultPolicy() == mesh.Allow}}
	for destination, intentions := range state.Access.Intentions {
		for _, intention := range intentions {
			if index[intention.Source] == nil {
				index[intention.Source] = map[string]bool{}
			}
			index[intention.Source][destination] = intention.Allows || len(intention.Permissions) > 0
		}
	}
	return index
}

// Reach returns what a service may call. As in Consul, an exact destination goes before an exact source.
func (index IntentionsBySource) Reach(caller string) Reach {
	verdicts := map[string]bool{}
	maps.Copy(verdicts, index[mesh.Anyone])
	maps.Copy(verdicts, index[caller])
	all := verdicts[mesh.Anyone]
	maps.DeleteFunc(verdicts, func(_ string, allows bool) bool { return allows == all })
	return Reach{all, lists.Intern(SortedKeys(verdicts))}
}

// Addresses is what planning asks about the addresses by which transparent sidecars reach services.
type Addresses struct {
	// Addressed lists the services that may have any, in no order: those with one name in lower case, or all for [mesh.Anyone].
	Addressed func(name string) []catalog.ServiceName
	// MeshAddresses are a service's.
	MeshAddresses func(catalog.ServiceName) []merged.MeshAddress
}

// Within lists the services in a reach that may have an address, sorted. It asks about all only where it must.
func (a Addresses) Within(reach Reach) (services []catalog.ServiceName) {
	exceptions := slices.Collect(reach.Exceptions.All)
	if reach.All {
		services = lists.Filter(a.Addressed(mesh.Anyone), func(service catalog.ServiceName) bool {
			_, excepted := slices.BinarySearch(exceptions, strings.ToLower(service.Name))
			return !excepted
		})
	} else {
		services = lists.FlatMap(exceptions, a.Addressed)
	}
	slices.SortFunc(services, merged.CompareNames)
	return slices.Compact(services)
}

// MayHaveAddress reports whether transparent sidecars may reach a service by anything but its discovery chain. It may be nil.
func MayHaveAddress(service *merged.Service) bool {
	return service != nil && (len(service.MeshAddresses) > 0 || service.Terminated != nil)
}

// MeshAddressesOf returns the addresses that a service, its terminating gateways and its discovery chain have for it, sorted. The
// chain may be nil.
func MeshAddressesOf(name catalog.ServiceName, lookup func(catalog.ServiceName) *merged.Service, chain *mesh.Chain) []merged.MeshAddress {
	service := cmp.Or(lookup(name), &merged.Service{})
	all := slices.Clone(service.MeshAddresses)
	for _, link := range cmp.Or(service.Terminated, &merged.Terminated{}).Links {
		gateway := cmp.Or(lookup(catalog.ServiceName{Namespace: name.Namespace, Name: link.Gateway}), &merged.Service{})
		if address, has := gateway.LinkedAddresses[name.Name]; has && !link.Wildcard {
			all = append(all, address)
		}
	}
	if chain != nil {
		for _, ip := range chain.VirtualIPs {
			all = append(all, merged.MeshAddress{IP: ip})
		}
	}
	slices.SortFunc(all, merged.MeshAddress.Compare)
	return slices.Compact(all)
}
