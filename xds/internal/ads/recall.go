package ads

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

const (
	// recallTimeout is short: Envoy sends the first requests of a new stream all at once.
	recallTimeout = time.Second
	maxGuesses    = 1 << 12
)

// recallClusters works out which clusters a State of the World client holds from an earlier stream.
// The first response deletes whatever it lacks, so an old cluster can outlive the routes to it only
// if its bytes are sent again. The client's endpoint subscriptions give the names, and its version,
// a sum of hashes, confirms a guess at the content. If no guess fits, the old clusters go at once.
func (s *session) recallClusters(latest *cache.View, now time.Time) (done bool) {
	clusters, endpoints := &s.subs[resource.Cluster], &s.subs[resource.Endpoints]
	if !clusters.wildcard || clusters.resumedVersion == "" {
		return true
	}
	wanted := latest.Sets[resource.Cluster]
	static := slices.DeleteFunc(slices.Clone(wanted), func(r *resource.Resource) bool { return r.Endpoints })
	nothingToLose := clusters.resumedAt(wanted) || clusters.resumedAt(static) || clusters.resumedAt(nil)
	if !s.proceed(nothingToLose || endpoints.requested, now, recallTimeout) {
		return false
	}
	if nothingToLose {
		return true
	}
	for _, r := range guessSet(s.clusterForms(wanted, static), clusters.resumedVersion) {
		clusters.hold(clusters.entry(r.Name), r)
	}
	return true
}

// clusterForms lists the forms in which the client may hold each cluster, or nothing if it has none
// that is on its way out. Those come first, as least is known about them.
func (s *session) clusterForms(wanted, static resource.Set) (forms [][]*resource.Resource) {
	var staying []*resource.Resource
	for _, name := range slices.Sorted(maps.Keys(s.subs[resource.Endpoints].entries)) {
		if r := wanted.Find(name); r != nil {
			staying = append(staying, r)
		} else if usual := translate.UsualClusters(name, s.gateway); len(usual) > 0 {
			forms = append(forms, usual)
		}
	}
	if len(forms) == 0 {
		return nil
	}
	for _, r := range staying {
		others := slices.DeleteFunc(translate.UsualClusters(r.Name, s.gateway), func(other *resource.Resource) bool { return resource.Same(r, other) })
		forms = append(forms, append([]*resource.Resource{r}, others...))
	}
	for _, r := range static {
		forms = append(forms, []*resource.Resource{r})
	}
	return forms
}

// guessSet picks one form of each resource so that together they have a version, or returns nil.
func guessSet(forms [][]*resource.Resource, version string) resource.Set {
	guess := make(resource.Set, len(forms))
	for i := range forms {
		guess[i] = forms[i][0]
	}
	hash := guess.Hash()
	for attempt := range maxGuesses {
		// The attempt's digits choose the forms, with the first resource changing fastest.
		for i, digits := 0, attempt; digits > 0; i++ {
			if i == len(forms) {
				return nil
			}
			form := forms[i][digits%len(forms[i])]
			hash += form.Hash - guess[i].Hash
			guess[i], digits = form, digits/len(forms[i])
		}
		if resource.Version(hash) == version {
			return guess
		}
	}
	return nil
}
