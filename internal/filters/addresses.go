package filters

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const (
	// addressFilter is RBAC, which tests one address. forwardedForFilter is a script that tests every entry of X-Forwarded-For.
	addressFilter      = "addresses"
	forwardedForFilter = "forwarded_for"
	// SentForHeader has X-Forwarded-For as the client sent it. The script names it too.
	SentForHeader = "x-muster-sent-for"
)

func init() {
	register(routing.Kind[routing.AllowIPs]{
		Name: "an address list", Stage: routing.AddressStage, Role: routing.Guard,
		AdmitsAll: refusesNoMore, Describe: describeAddressList, Predict: predictAddressList,
	}, configureAddressLists, disabled(addressFilter, &httprbacv3.RBAC{}), script(forwardedForFilter))
	registerAddressKey("ip_allow", false)
	registerAddressKey("ip_deny", true)
}

func registerAddressKey(name string, deny bool) {
	routespec.Register(name, func(ranges []routespec.Range, _ routespec.Scope) (routing.AllowIPs, error) {
		return routing.AllowIPs{Ranges: routespec.Prefixes(ranges), Depth: routing.TrustedDepth, Deny: deny}, nil
	})
}

func configureAddressLists(r *route, lists []routing.AllowIPs) {
	var single []routing.AllowIPs
	var forwarded []any
	byScript := false
	for _, list := range lists {
		switch {
		case list.Depth == routing.EveryDepth:
			forwarded = append(forwarded, table{"deny": list.Deny, "ranges": setOf(list.Ranges, leadingBits)})
		case r.ProxiesByRange && list.Strategy().ReadsForwarded():
			byScript = true
		default:
			single = append(single, list)
		}
	}
	if len(single) > 0 || byScript {
		rules := AddressRules(single, r.BehindProxies)
		if byScript {
			enableClientAddressScript(r)
			all := rules.GetPolicies()[addressFilter].GetPrincipals()[0].GetAndIds()
			all.Ids = append(all.Ids, admittedByScript)
		}
		r.enable(addressFilter, &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: rules}})
	}
	if len(forwarded) > 0 {
		r.enableScript(forwardedForFilter, table{"lists": forwarded})
	}
}

// AddressRules returns the RBAC rules that admit the clients who pass every list. TCP routes use them too.
func AddressRules(lists []routing.AllowIPs, behindProxies bool) *rbacv3.RBAC {
	all := &rbacv3.Principal_Set{}
	for _, list := range lists {
		all.Ids = append(all.Ids, AddressPrincipal(list, behindProxies))
	}
	return &rbacv3.RBAC{Action: rbacv3.RBAC_ALLOW, Policies: map[string]*rbacv3.Policy{addressFilter: {
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_AndIds{AndIds: all}}},
	}}}
}

// AddressPrincipal matches the clients that one list admits.
func AddressPrincipal(list routing.AllowIPs, behindProxies bool) *rbacv3.Principal {
	// Behind trusted proxies, Envoy's remote address is no longer the peer's.
	if list.Depth == 0 && behindProxies {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_FilterState{FilterState: envoyconf.PeerWithin(list.Ranges, list.Deny)}}
	}
	within := &rbacv3.Principal_Set{}
	for _, r := range envoyconf.CIDRRanges(list.Ranges) {
		within.Ids = append(within.Ids, &rbacv3.Principal{Identifier: &rbacv3.Principal_RemoteIp{RemoteIp: r}})
	}
	principal := &rbacv3.Principal{Identifier: &rbacv3.Principal_OrIds{OrIds: within}}
	if list.Deny {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_NotId{NotId: principal}}
	}
	return principal
}

// leadingBits writes a range as the script writes an IP: its version, and then each bit as a digit.
func leadingBits(r netip.Prefix) string {
	version := "6"
	if r.Addr().Is4() {
		version = "4"
	}
	var bits strings.Builder
	for _, b := range r.Addr().AsSlice() {
		fmt.Fprintf(&bits, "%08b", b)
	}
	return version + bits.String()[:r.Bits()]
}

// refusesNoMore reports whether earlier lists of the same depth refused every client that a list refuses.
func refusesNoMore(list routing.AllowIPs, earlier []routing.AllowIPs) bool {
	var refused []netip.Prefix
	for _, other := range earlier {
		if other.Depth == list.Depth && slices.Equal(other.Excluded, list.Excluded) {
			refused = append(refused, other.Refused()...)
		}
	}
	return routing.RangesCover(refused, list.Refused())
}

func describeAddressList(list routing.AllowIPs) string {
	if list.Deny {
		return "turn away " + routing.DescribeRanges(list.Ranges)
	}
	return "admit only " + routing.DescribeRanges(list.Ranges)
}

func predictAddressList(list routing.AllowIPs, request routing.Request) routing.Prediction {
	verdict := "not on the route's allow list"
	if list.Deny {
		verdict = "on the route's deny list"
	}
	refusal := routing.Prediction{Status: int(cmp.Or(list.Status, http.StatusForbidden)), ByClient: true}
	for _, ip := range addressesOf(list, request) {
		switch {
		case routing.InRanges(ip, list.Ranges) != list.Deny:
			continue
		case ip.IsValid():
			refusal.Reason = fmt.Sprintf("client %s is %s", ip, verdict)
		default:
			refusal.Reason = "the route's allow list is for an entry of X-Forwarded-For that no trusted proxy has sent"
		}
		return refusal
	}
	return routing.Prediction{ByClient: true}
}

// addressesOf returns the IPs of a request that a list tests.
func addressesOf(list routing.AllowIPs, request routing.Request) (ips []netip.Addr) {
	if strategy := list.Strategy(); strategy.ReadsForwarded() && request.ProxiesByRange {
		return []netip.Addr{strategy.Pick(request.TrustedFor)}
	}
	switch list.Depth {
	case 0:
		return []netip.Addr{request.Peer}
	case routing.EveryDepth:
		for entry := range strings.SplitSeq(strings.Join(request.SentFor, ","), ",") {
			if ip, err := netip.ParseAddr(strings.TrimSpace(entry)); err == nil {
				ips = append(ips, ip.Unmap())
			}
		}
		return ips
	}
	return []netip.Addr{request.Client}
}
