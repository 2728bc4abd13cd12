package explain

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/merged"
)

// lackOfWay says what a service lacks that has no way to another.
func lackOfWay(caller, to *merged.Service) string {
	transparent := slices.ContainsFunc(caller.Sidecars, func(s merged.Sidecar) bool { return s.Transparent != nil })
	switch destination := to.Terminated != nil && to.Terminated.Destination; {
	case destination && !transparent:
		return fmt.Sprintf("%s is a Destination, which only a sidecar in transparent mode reaches", to.Name)
	case transparent:
		return fmt.Sprintf("the transparent sidecars of %s have no address that leads there: that takes an intention or a default "+
			"policy that allows the call, and a virtual IP, which comes with a Connect proxy or a terminating gateway that names %s",
			caller.Name, to.Name)
	}
	return fmt.Sprintf("%s has no upstream that leads there: tag it muster.upstream.%s=PORT, or add one to its Connect proxy", caller.Name, to.Name)
}

// noteLackingRights names a terminating gateway on the way of a call that fails it for want of a right, if there is one.
func (ex *explainer) noteLackingRights(pools []Pool) {
	for _, pool := range pools {
		if i := slices.IndexFunc(pool.Instances, func(i Instance) bool { return i.LacksRight && !i.Standby }); i >= 0 {
			ex.degrade(" Terminating gateway %s fails its calls to %s, which its credential may not write.", pool.Instances[i].ID, pool.Instances[i].Service)
			return
		}
	}
}
