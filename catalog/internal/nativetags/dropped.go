package nativetags

import (
	"cmp"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// blame remembers the mistake that was reported last as one of a tag's, unless the tag has one already.
func (s *Settings) blame(t tag) {
	if s.mistakeOf == nil {
		s.mistakeOf = map[string]catalog.Problem{}
	}
	s.mistakeOf[t.text] = cmp.Or(s.mistakeOf[t.text], s.Mistakes[len(s.Mistakes)-1])
}

// recordDropped records the routes that the draft's tags ask for and do not get, with the mistake that cost them.
func (d *routeDraft) recordDropped() {
	mistake := d.settings.mistakeOf[d.droppedFor]
	for _, kind := range []routespec.Kinds{routespec.HTTP, routespec.TCP} {
		var asking, hosts []string
		for _, t := range d.tags {
			if t.Role == routespec.Ask && t.Kinds&kind != 0 {
				asking = append(asking, t.text)
			}
			if t.Kinds&kind != 0 && (t.Name == "host" || t.Name == "sni") {
				hosts = append(hosts, t.value)
			}
		}
		if d.dropped&kind != 0 && len(asking) > 0 {
			d.settings.Dropped = append(d.settings.Dropped, routing.DroppedRoute{
				Name: d.name, Tags: strings.Join(asking, " "), TCP: kind == routespec.TCP, Hosts: routing.HostsIn(strings.Join(hosts, ",")),
				Cause: mistake.Cause, Fix: mistake.Fix,
			})
		}
	}
}
