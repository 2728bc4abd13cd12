package ads

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

const (
	// occupiedSeparator comes before each name that a State of the World version of listeners carries.
	occupiedSeparator = "~"
)

// occupiedPorts are the listeners that tags opened, and whose ports another process had. They are
// not sent to that Envoy again, or it would take the port when that process restarts.
//
// The Envoy itself carries the list from one stream to the next, so that every replica knows it: in
// Delta as listeners that bind nothing, and in State of the World in the version of its listeners.
type occupiedPorts struct {
	// names are sorted.
	names []string
}

func (o *occupiedPorts) add(name string) {
	if i, found := slices.BinarySearch(o.names, name); !found && gateway.IsPortListener(name) {
		o.names = slices.Insert(o.names, i, strings.Clone(name))
	}
}

// restore reads the names from the first request for listeners, and leaves that with a plain version.
func (o *occupiedPorts) restore(r *request) {
	parts := strings.Split(r.version, occupiedSeparator)
	r.version = parts[0]
	for _, name := range parts[1:] {
		o.add(name)
	}
	for listener := range r.initialVersions {
		if name, isMarker := strings.CutPrefix(listener, gateway.InUsePrefix); isMarker {
			o.add(name)
		}
	}
}

// addFromNACK adds the listeners that a NACK says are in use.
func (o *occupiedPorts) addFromNACK(listeners *subscription, message nack.Message) {
	inUse := message.AddressesInUse()
	if inUse == "" {
		return
	}
	for name, e := range listeners.entries() {
		if e.sent != nil && e.sent.BindsOnce && inUse.Blames(name) {
			o.add(name)
			listeners.dirty = true
		}
	}
}

func (o *occupiedPorts) withholds(listener *resource.Resource) bool {
	_, found := slices.BinarySearch(o.names, listener.Name)
	return found && listener.BindsOnce
}

// listeners returns those of a view that the client is to have, with a marker in place of each that is occupied.
func (o *occupiedPorts) listeners(view *cache.View) resource.Set {
	if len(o.names) == 0 {
		return view.Sets[resource.Listener]
	}
	set := slices.DeleteFunc(slices.Clone(view.Sets[resource.Listener]), o.withholds)
	for _, name := range o.names {
		if marker, err := gateway.InUseMarker(name); err == nil {
			set = append(set, marker)
		}
	}
	return resource.NewSet(set)
}

// appendTo adds as many of the names to a State of the World version as a request may bring back.
func (o *occupiedPorts) appendTo(version string) string {
	for _, name := range o.names {
		if len(version)+len(occupiedSeparator)+len(name) <= maxFieldLength {
			version += occupiedSeparator + name
		}
	}
	return version
}

// reason names the listeners of a view that the client goes without, or is empty.
func (o *occupiedPorts) reason(view *cache.View) string {
	if len(o.names) == 0 || view == nil {
		return ""
	}
	var names []string
	for _, listener := range view.Sets[resource.Listener] {
		if o.withholds(listener) {
			names = append(names, listener.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return bounded(fmt.Sprintf("it cannot bind %s, which tags ask for and another process of its host has had", strings.Join(names, ", ")))
}
