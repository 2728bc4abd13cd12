// Package translate turns the merged catalog into Envoy messages, with pure functions.
//
// It works in two steps. A [Plan] says what one proxy needs, as small specs. Each spec then encodes
// itself. Most specs are comparable, so that proxies with equal ones can share the bytes.
package translate

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/xds/internal/resource"
)

// Plan is everything that one proxy is sent, but for endpoints.
type Plan struct {
	Clusters []Cluster
	// Specs are the listeners, route tables and filter configurations, by type.
	Specs [resource.TypeCount][]Spec
	// InMesh says that the proxy needs the mesh's roots, and Holdings which leaf certificates.
	InMesh bool
	Leaves []LeafRef
	// InboundSecrets says that the proxy also needs those under the names that an inbound listener uses.
	InboundSecrets bool
}

// Spec describes one resource. It must be comparable: proxies with equal specs share one encoding,
// which is made again only when something that Encode read from the catalog changes.
type Spec interface {
	Encode(Catalog) (*resource.Resource, error)
}

// Add appends a spec for a resource of the given type.
func (p *Plan) Add(t resource.Type, spec Spec) { p.Specs[t] = append(p.Specs[t], spec) }

// GroupBy returns copies, in the order of their keys.
func GroupBy[T any, K cmp.Ordered](all []T, key func(T) K) (groups [][]T) {
	rest := slices.Clone(all)
	slices.SortStableFunc(rest, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	for len(rest) > 0 {
		end := 1
		for end < len(rest) && key(rest[end]) == key(rest[0]) {
			end++
		}
		groups, rest = append(groups, rest[:end:end]), rest[end:]
	}
	return groups
}

// Blames reports whether Envoy's words, which list "NAME: CAUSE", name a cluster or a listener.
func Blames(words, name string) bool {
	return strings.Contains(words, " "+name+": ") || strings.Contains(words, "\n"+name+": ")
}

// QuoteNACK bounds and escapes a proxy's words, which may be anything.
func QuoteNACK(words string) string { return fmt.Sprintf("%.500q", words) }

func Find[T any](all []T, wanted func(T) bool) (found T) {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		found = all[i]
	}
	return found
}

func SortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func DeepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }
