package consul

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/model/mesh"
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
	slices.Sort(names)
	for batch := range slices.Chunk(slices.Compact(names), matchBatch) {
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
