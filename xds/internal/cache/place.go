package cache

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/resource"
)

// PlaceOf returns where a proxy with some view is, given what it says of itself. A registration knows best. A proxy that has none
// is in the zone that it names, unless that is its node's datacenter, which is only the default.
func (c *Cache) PlaceOf(view *View, stated resource.Place) resource.Place {
	if view.Place.Zone != "" {
		return view.Place
	}
	place := resource.Place{Node: cmp.Or(view.Place.Node, stated.Node), Zone: stated.Zone}
	known := c.nodes.Load()
	if known == nil || place.Node == "" {
		return place
	}
	for _, nodes := range (*known)() {
		if i := slices.IndexFunc(nodes, func(n catalog.Node) bool { return n.Name == place.Node }); i >= 0 {
			if stated.Zone == "" || stated.Zone == nodes[i].Datacenter {
				place.Zone = nodes[i].ZoneName()
			}
			break
		}
	}
	return place
}
