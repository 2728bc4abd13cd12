package consul

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

const (
	// unusedName is a service's name that only a rule on every service is about.
	unusedName = "0-no-such-service.muster"
	// matchBatch is how many names are checked in one request, and keeps its URL short.
	matchBatch = 64
	// maxHidden bounds the search for the names that Consul refuses.
	maxHidden = 16
)

// rightsCheck finds the destinations whose intentions the token may not read.
type rightsCheck struct {
	client  *client
	hidden  nameSet
	refusal error
}

// check adds the hidden ones among some destinations. It fails if the token lacks the right for services in general, or for
// many.
func (r *rightsCheck) check(ctx context.Context, destinations []string) error {
	// Consul would take a slash for the end of a namespace.
	names := slices.DeleteFunc(append(destinations, unusedName), func(name string) bool { return !plainName(name) || r.hidden[name] })
	for batch := range slices.Chunk(lists.SortedSet(names), matchBatch) {
		if err := r.search(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// search bisects names with a query that, unlike the list, Consul refuses outright. It does not say for which name.
func (r *rightsCheck) search(ctx context.Context, names []string) error {
	_, _, err := call(ctx, r.client, 0, "", func(options *api.QueryOptions) (map[string][]*api.Intention, *api.QueryMeta, error) {
		return r.client.api.Connect().IntentionMatch(&api.IntentionMatch{By: api.IntentionMatchDestination, Names: names}, options)
	})
	switch {
	case !lacksRights(err) || len(r.hidden) == maxHidden || slices.Equal(names, []string{unusedName}):
		return err
	case len(names) == 1:
		r.hidden[names[0]], r.refusal = true, err
		return nil
	}
	if err := r.search(ctx, names[:len(names)/2]); err != nil {
		return err
	}
	return r.search(ctx, names[len(names)/2:])
}

// restoreHidden gives the hidden destinations the intentions that they had before, unless a newer one can be
// trusted. Consul shows an intention to whoever may read its source. One with an exact source yields
// to no other, but a wildcard that allows may have gained a hidden exception.
func (r *rightsCheck) restoreHidden(listed, before []wireIntention) []wireIntention {
	listed = slices.DeleteFunc(listed, func(i wireIntention) bool {
		return r.hidden[i.DestinationName] && i.SourceName == mesh.Anyone && knownPolicy(i.Action) != mesh.Deny
	})
	seen := partiesOf(listed)
	for _, intention := range before {
		if r.hidden[intention.DestinationName] && !seen[intention.wireParties] {
			listed = append(listed, intention)
		}
	}
	return listed
}

// restoreHiddenMapped is restoreHidden for a set from a saved state, which has no list.
func (r *rightsCheck) restoreHiddenMapped(read, before *intentionSet) {
	for name := range r.hidden {
		name = strings.ToLower(name)
		for _, old := range before.byDestination[name] {
			if i, found := slices.BinarySearchFunc(read.byDestination[name], old, bySource); !found {
				read.byDestination[name] = slices.Insert(read.byDestination[name], i, old)
			}
		}
	}
}

// hiddenError returns an error that names the hidden destinations, if there are any.
func (r *rightsCheck) hiddenError() error {
	if r.refusal == nil {
		return nil
	}
	return fmt.Errorf("for %s, %w", strings.Join(slices.Sorted(maps.Keys(r.hidden)), ", "), r.refusal)
}

// visibility says of each service whether the token has ever been able to read its intentions.
// Where it has not, an empty list proves nothing, and so the service admits nobody.
type visibility struct{ readable, unread nameSet }

// wasReadable reports whether a service's intentions have been read. It also tries lower case, in which saved names are
// spelt.
func (v visibility) wasReadable(name string) bool {
	return !v.unread[name] && (v.readable[name] || v.readable[strings.ToLower(name)])
}

// after returns the visibility once a list has been read with a check of the asked names. The shrunk ones have lost an
// intention since the last list.
func (v visibility) after(asked, shrunk []string, hidden nameSet) visibility {
	next := visibility{readable: nameSet{}, unread: nameSet{}}
	// A service may have come during the read.
	maps.Copy(next.unread, v.unread)
	for _, name := range slices.Concat(asked, shrunk) {
		if !hidden[name] || v.wasReadable(name) || !v.unread[name] && slices.Contains(shrunk, name) {
			next.readable[name] = true
			delete(next.unread, name)
		} else {
			next.unread[name] = true
		}
	}
	return next
}

// denyUnread has the unread services deny every caller, and reports them.
func (v visibility) denyUnread(access *mesh.Access) {
	if len(v.unread) == 0 || !access.Known {
		return
	}
	intentions := make(map[string][]mesh.Intention, len(access.Intentions)+len(v.unread))
	maps.Copy(intentions, access.Intentions)
	for name := range v.unread {
		intentions[strings.ToLower(name)] = []mesh.Intention{{Source: mesh.Anyone}}
	}
	access.Intentions = intentions
	access.Problems = append(access.Problems, problem.Error(problem.Intentions(), "",
		"Muster's token has never been able to read those of "+listSome(maps.Keys(v.unread)),
		"deny the token no service's intentions; until then every caller of these services is denied"))
}

// checkNewServices checks the right to the intentions of new services, before they are served. A registration does not wake
// the list, which would otherwise pass for complete until its next read. It runs on the catalog's goroutine and connections.
func (a *accessFollower) checkNewServices(ctx context.Context, c *client, services []string) (err error) {
	defer func() { a.resumed = a.resumed && err != nil }()
	a.mu.Lock()
	services = slices.DeleteFunc(services, func(name string) bool {
		return !a.connectOn || !plainName(name) || a.visibility.readable[name] || a.visibility.unread[name]
	})
	a.mu.Unlock()
	if len(services) == 0 {
		return nil
	}
	rights := rightsCheck{client: c, hidden: nameSet{}}
	err = rights.check(ctx, slices.Clone(services))
	mostHidden := lacksRights(err)
	if err != nil && !mostHidden && !connectIsOff(err) {
		return err
	}
	a.update(func() {
		for _, name := range services {
			hidden := rights.hidden[name]
			if mostHidden {
				// At a restart these are not new, and the saved list stays in force as any last one does.
				hidden = !a.resumed
			}
			if hidden && !a.visibility.wasReadable(name) {
				a.visibility.unread[name] = true
				a.stopWaiting()
			} else {
				a.visibility.readable[name] = true
			}
		}
	})
	return nil
}

// checkDestinations has the names of the Destination entries checked as those of services are, now and at each read of the list.
func (a *accessFollower) checkDestinations(ctx context.Context, c *client, names []string) error {
	a.mu.Lock()
	a.destinations = slices.Clone(names)
	a.mu.Unlock()
	return a.checkNewServices(ctx, c, names)
}
