package ads

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

const (
	firstRebindPause = time.Second
	lastRebindPause  = 30 * time.Second
)

// rebinding sends listeners that failed to bind again, at growing intervals. It is the one exception to sending
// nothing after a NACK: a port may come free with no change of content, and Envoy does not try it again by itself. It
// is not for [occupiedPorts].
type rebinding struct {
	// due is zero unless an attempt is planned.
	due   time.Time
	pause time.Duration
}

// retryBinds plans the next attempt, or makes it if it is due.
func (s *session) retryBinds(now time.Time) {
	listeners, r := &s.subs[resource.Listener], &s.rebinding
	switch {
	case !listeners.nackMessage.FailedToBind():
		*r = rebinding{}
	case listeners.lastAnswered != listeners.lastSent:
		r.due = time.Time{}
	case r.due.IsZero():
		r.pause = min(max(2*r.pause, firstRebindPause), lastRebindPause)
		r.due = now.Add(r.pause)
	case !now.Before(r.due):
		r.due, listeners.dirty = time.Time{}, true
		for e := range listeners.rejected {
			e.mustSend = true
		}
	}
}

// occupiedSeparator comes before each name that a State of the World version of listeners carries.
const occupiedSeparator = "~"

// occupiedPorts are the sorted names of the listeners that tags opened, and whose ports another process
// had. They are not sent to that Envoy again, or it would take the port when that process restarts.
//
// The Envoy itself carries the list from one stream to the next, so that every replica knows it: in
// Delta as listeners that bind nothing, and in State of the World in the version of its listeners.
type occupiedPorts []string

func (o *occupiedPorts) add(name string) {
	if i, found := slices.BinarySearch(*o, name); !found && gateway.IsPortListener(name) {
		*o = slices.Insert(*o, i, strings.Clone(name))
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
	_, found := slices.BinarySearch(*o, listener.Name)
	return found && listener.BindsOnce
}

// listeners returns those of a view that the client is to have, with a marker in place of each that is occupied.
func (o *occupiedPorts) listeners(view *cache.View) resource.Set {
	if len(*o) == 0 {
		return view.Sets[resource.Listener]
	}
	set := slices.DeleteFunc(slices.Clone(view.Sets[resource.Listener]), o.withholds)
	for _, name := range *o {
		if marker, err := gateway.InUseMarker(name); err == nil {
			set = append(set, marker)
		}
	}
	return resource.NewSet(set)
}

// appendTo adds as many of the names to a State of the World version as a request may bring back.
func (o *occupiedPorts) appendTo(version string) string {
	for _, name := range *o {
		if len(version)+len(occupiedSeparator)+len(name) <= maxFieldLength {
			version += occupiedSeparator + name
		}
	}
	return version
}

// reason names the listeners of a view that the client goes without, or is empty.
func (o *occupiedPorts) reason(view *cache.View) string {
	if len(*o) == 0 || view == nil {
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
