package explain

import (
	"fmt"
	"slices"
)

// Traffic is what proxies have sent to an instance lately. A retry counts as a request.
type Traffic struct {
	Requests      uint64  `json:"requests"`
	Errors        uint64  `json:"errors"`
	WindowSeconds float64 `json:"window_seconds"`
}

// poolKey names a cluster of one caller's.
type poolKey struct{ gateway, cluster string }

// observed returns a destination of a fleet's with its instances. The result is shared, and must not be changed.
func (ex *explainer) observed(to Destination, gateway string) Pool {
	key := poolKey{gateway, to.Cluster}
	pool, found := ex.pools[key]
	if !found {
		pool = Pool{Instances: to.Instances()}
		ex.pools[key] = pool
	}
	pool.Target = to.Target
	return pool
}

// reportedFailing returns the share of a pool's requests that proxies see fail, and a clause on the instances in trouble.
func (p Pool) reportedFailing() (share float64, cause string) {
	if i := slices.IndexFunc(p.Instances, func(i Instance) bool { return i.Envoy != nil && !i.Envoy.Usable }); i >= 0 {
		return 0, fmt.Sprintf("instance %s %s", p.Instances[i].ID, p.Instances[i].Envoy.Reason)
	}
	return 0, ""
}
