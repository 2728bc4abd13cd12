package catalog

import (
	"slices"
	"strings"
)

// Locator is a [Source] that can say which catalog it reads. Its saved state is then used only for
// that catalog, and not for any source of the same name.
type Locator interface {
	// Location must not contact the catalog, which may be down.
	Location() Location
}

// Location tells one catalog from another. It is saved and shown, so it holds no secret.
type Location struct {
	// Addresses are the catalog's servers, or its path. With none, the location is unknown.
	Addresses []string
	// Scope is the part that is read there, such as "datacenter dc2". It is empty for the default.
	Scope string
}

// LocationOf returns the location of a [Locator], and for anything else the unknown one.
func LocationOf(source any) Location {
	if locator, ok := source.(Locator); ok {
		return locator.Location()
	}
	return Location{}
}

// Differs reports whether two locations are known to be different catalogs. One address in common
// is a match, so that servers can be replaced one at a time.
func (l Location) Differs(other Location) bool {
	if len(l.Addresses) == 0 || len(other.Addresses) == 0 {
		return false
	}
	return l.Scope != other.Scope || !slices.ContainsFunc(l.Addresses, func(address string) bool { return slices.Contains(other.Addresses, address) })
}

func (l Location) String() string {
	addresses := strings.Join(l.Addresses, ",")
	if l.Scope == "" {
		return addresses
	}
	return addresses + " (" + l.Scope + ")"
}
