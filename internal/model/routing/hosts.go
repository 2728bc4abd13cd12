package routing

import (
	"slices"
	"strings"
)

// AnyHost is the domain of the routes that name no host.
const AnyHost = "*"

// Wider returns the next wider domain: *.b.test for a.b.test, then *.test, then [AnyHost].
func Wider(domain string) string {
	if _, parent, found := strings.Cut(strings.TrimPrefix(domain, "*."), "."); found {
		return "*." + parent
	}
	return AnyHost
}

// HostOwners says which namespaces a host belongs to, by exact name or by wildcard.
type HostOwners map[string]Owners

// Of finds the owners of a host or a wildcard: those of its own name, or else of the nearest wildcard above it.
func (h HostOwners) Of(domain string) Owners {
	for ; len(h) > 0; domain = Wider(domain) {
		if owners, found := h[domain]; found || domain == AnyHost {
			return owners
		}
	}
	return Owners{}
}

// Owners are the namespaces whose routes a host's requests try first. Within a namespace routes keep
// their order, so that none gets past the access rules of another. The zero value treats all alike.
type Owners struct {
	// First share the host. Later follow one after the other, and then all others together.
	First, Later []string
	// Exclusive says that the routes of other namespaces are not tried at all.
	Exclusive bool
}

// Turn says when a namespace's routes are tried, counted from 0, and whether they are at all. The
// operator's routes have no namespace, and are among the first.
func (o Owners) Turn(namespace string) (turn int, tried bool) {
	if namespace == "" || len(o.First) == 0 || slices.Contains(o.First, namespace) {
		return 0, true
	}
	if i := slices.Index(o.Later, namespace); i >= 0 {
		return 1 + i, true
	}
	return 1 + len(o.Later), !o.Exclusive
}

// String names those who come first.
func (o Owners) String() string { return "namespace " + strings.Join(o.First, " and ") }
