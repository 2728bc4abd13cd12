package filters

import (
	"cmp"
	"net/http"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

const clientAddressFilter = "client_address"

// ClientAddressFilter finds the client by each step's own [routing.IPStrategy], where Envoy has one way for a whole listener.
// It is for the listeners that have trusted proxies, and comes before the [Chain]. Its script builds on that of forwardedForFilter.
var ClientAddressFilter = disabled(clientAddressFilter, envoyconf.Script(sourceOf(forwardedForFilter)+sourceOf(clientAddressFilter)))

// admittedByScript matches the requests that the script has admitted. RBAC demands that, because a connection from before the
// listener had trusted proxies gets the new routes, and has no such script.
var admittedByScript = &rbacv3.Principal{Identifier: &rbacv3.Principal_SourcedMetadata{SourcedMetadata: &rbacv3.SourcedMetadata{
	MetadataMatcher: &matcherv3.MetadataMatcher{
		Filter: metadataNamespace,
		Path:   []*matcherv3.MetadataMatcher_PathSegment{{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: "address_admitted"}}},
		Value:  &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_BoolMatch{BoolMatch: true}},
	},
}}}

// enableClientAddressScript gives the script all of a route's address lists and rate limits that need it.
func enableClientAddressScript(r *route) {
	lists, limits := []any{}, []any{}
	for _, list := range routing.StepsOf[routing.AllowIPs](r.steps) {
		if list.Strategy().ReadsForwarded() {
			settings := strategySettings(list.Strategy())
			settings["deny"], settings["ranges"] = list.Deny, setOf(list.Ranges, leadingBits)
			settings["status"] = int(cmp.Or(list.Status, http.StatusForbidden))
			lists = append(lists, settings)
		}
	}
	for _, bucket := range BucketsOf(r.Namespace, r.Name, r.steps) {
		if bucket.countsByScript() {
			settings := strategySettings(*bucket.Limit.Client)
			settings["key"] = bucket.Key
			limits = append(limits, settings)
		}
	}
	r.enableScript(clientAddressFilter, table{"lists": lists, "limits": limits})
}

func strategySettings(s routing.IPStrategy) table {
	settings := table{"depth": s.Depth, "subnet": int(cmp.Or(s.IPv6Subnet, 128))}
	if len(s.Excluded) > 0 {
		settings["excluded"] = setOf(s.Excluded, leadingBits)
	}
	return settings
}
