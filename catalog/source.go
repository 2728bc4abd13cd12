package catalog

import (
	"context"
	"slices"
	"strings"
)

// Source is a catalog that can be followed.
type Source interface {
	// Name is short, stable, and unique among the sources of one server.
	Name() string

	// Watch reports to the sink until ctx ends. It retries by itself, and prefers stale data to
	// partial data: its first update is complete, and while it cannot read it only calls Fail.
	//
	// A caller that wants a single read ends ctx from within that first call to the sink, so a
	// source should open its long-lived requests after it.
	Watch(ctx context.Context, sink Sink)
}

// Sink receives what a source learns. Its methods return quickly and are safe for concurrent use.
type Sink interface {
	// Update takes over everything that the update refers to; the source must not change it later.
	// Unless it is Failing, it also ends a failure and sets the data's age to zero, so an empty update is how a source
	// says that all is well, again or still.
	Update(Update)
	// Fail says that the catalog cannot be read just now. What was reported before stays in use.
	Fail(error)
}

// Update is a change to a source's content, applied as one step.
type Update struct {
	// Complete says that Services is everything: whatever it lacks is gone.
	Complete bool
	// OmitsEmpty, in a complete update, says that the catalog lists a service only while it has
	// instances. One that goes may then only have been scaled to zero.
	OmitsEmpty bool
	// Refuses, in a complete update, says that the catalog has services which the source will not serve.
	// An update with no services is then not taken for a loss of the catalog's data.
	Refuses bool
	// Services each replace the service of that name. Repeating an unchanged one is harmless.
	Services []Service
	Removed  []ServiceName
	// Nodes replaces the list of nodes, unless it is nil in an update that is not complete.
	Nodes []Node
	// Problems replaces the source's problems that belong to no service.
	Problems []Problem
	// Suspect is a clause on why what this update takes away may not really be gone, such as "its index
	// has fallen". Such removals are held back for a time.
	Suspect string
	// Failing says that a part of the catalog still cannot be read, so that the failure goes on.
	Failing bool
	// Orderly says that the catalog shows all that this update takes away to have ended, so that the
	// size of the loss is no reason to hold it. A first update with no services is then believed too.
	Orderly bool
	// LostNodes names the nodes that have left the catalog along with instances that this update takes
	// away. Nobody has said that those instances have stopped.
	LostNodes []string
}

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
