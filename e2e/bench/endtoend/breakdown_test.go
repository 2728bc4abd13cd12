package endtoend

import (
	"slices"
	"time"
)

// breakdown divides the time of one change among those that it waited for.
type breakdown struct {
	// catalog lasts until the catalog tells of a change, and reads until Muster has fetched it.
	catalog, reads, muster, envoy time.Duration
}

// breakDown gives each pause in the xDS exchange to the side that ends it, and the last to Envoy.
// What happens while Nomad is still starting the task costs nothing, and is not counted.
func breakDown(c change, sightings []sighting) (parts breakdown) {
	sightings = slices.DeleteFunc(sightings, func(s sighting) bool { return s.at.Before(c.called) || s.at.After(c.served) })
	told := c.running
	if i := slices.IndexFunc(sightings, func(s sighting) bool { return s.crossing == news }); i >= 0 && told.Equal(c.registered) {
		told = later(told, sightings[i].at)
	}
	// The read that counts is the last that anything was sent to Envoy after.
	lastRead, fetched := told, told
	for _, s := range sightings {
		switch {
		case s.crossing == read && (s.service == "" || s.service == c.service.name()):
			lastRead = later(lastRead, s.at)
		case s.crossing == toEnvoy:
			fetched = lastRead
		}
	}
	parts.catalog, parts.reads = told.Sub(c.called), fetched.Sub(told)
	since := fetched
	for _, s := range sightings {
		switch {
		case s.at.Before(since):
		case s.crossing == toEnvoy:
			parts.muster, since = parts.muster+s.at.Sub(since), s.at
		case s.crossing == fromEnvoy:
			parts.envoy, since = parts.envoy+s.at.Sub(since), s.at
		}
	}
	parts.envoy += c.served.Sub(since)
	return parts
}
