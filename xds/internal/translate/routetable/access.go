package routetable

import (
	"regexp"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// AddressRules admit the clients that pass every list.
func AddressRules(lists []routing.AllowIPs, trustedHops uint32) *rbacv3.RBAC {
	all := &rbacv3.Principal_Set{}
	for _, list := range lists {
		all.Ids = append(all.Ids, AddressPrincipal(list, trustedHops))
	}
	return &rbacv3.RBAC{Action: rbacv3.RBAC_ALLOW, Policies: map[string]*rbacv3.Policy{addressFilter: {
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_AndIds{AndIds: all}}},
	}}}
}

func AddressPrincipal(list routing.AllowIPs, trustedHops uint32) *rbacv3.Principal {
	// Behind trusted hops, Envoy's remote address is no longer the peer's.
	if list.Depth == 0 && trustedHops > 0 {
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

func passwords(auth routing.BasicAuth) *basicauthv3.BasicAuthPerRoute {
	var file strings.Builder
	for _, user := range auth.Users {
		file.WriteString(user.Name + ":{SHA}" + user.SHA1 + "\n")
	}
	return &basicauthv3.BasicAuthPerRoute{Users: envoyconf.Inline(file.String())}
}

// hiddenDigest has the length that Envoy demands, and is the digest of no password.
const hiddenDigest = "----hidden-by-the-server----"

var passwordDigest = regexp.MustCompile(`(?m):\{SHA\}.*$`)

// HidePasswords replaces the digests in a table. They have no salt, so one that is seen is soon guessed.
func HidePasswords(table *routev3.RouteConfiguration) (err error) {
	for _, host := range table.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			var auth basicauthv3.BasicAuthPerRoute
			if route.GetTypedPerFilterConfig()[basicAuthFilter].UnmarshalTo(&auth) != nil || auth.GetUsers().GetInlineString() == "" {
				continue
			}
			auth.Users = envoyconf.Inline(passwordDigest.ReplaceAllString(auth.GetUsers().GetInlineString(), ":{SHA}"+hiddenDigest))
			if route.TypedPerFilterConfig[basicAuthFilter], err = envoyconf.Pack(&auth); err != nil {
				return err
			}
		}
	}
	return nil
}

func forwardAuthSettings(auth routing.ForwardAuth, cluster string) *luav3.LuaPerRoute {
	fields := scriptFields{
		"cluster":         structpb.NewStringValue(cluster),
		"host":            structpb.NewStringValue(auth.Host),
		"path":            structpb.NewStringValue(auth.Path),
		"trust_forwarded": structpb.NewBoolValue(auth.TrustForwarded),
	}
	if editsPath(auth.Changes) {
		fields["path_key"] = structpb.NewStringValue(authPathKey)
	}
	for key, value := range map[string]string{"new_host": auth.Changes.Host, "user_header": auth.Changes.UserHeader} {
		if value != "" {
			fields[key] = structpb.NewStringValue(value)
		}
	}
	if len(auth.Changes.Headers) > 0 {
		replaced := scriptFields{}
		for name, value := range auth.Changes.Headers {
			replaced[name] = structpb.NewStringValue(value)
		}
		fields["headers"] = structpb.NewStructValue(&structpb.Struct{Fields: replaced})
	}
	for key, names := range map[string][]string{"request_headers": auth.RequestHeaders, "response_headers": auth.ResponseHeaders} {
		set := scriptFields{}
		for _, name := range names {
			set[strings.ToLower(name)] = structpb.NewBoolValue(true)
		}
		if len(set) > 0 {
			fields[key] = structpb.NewStructValue(&structpb.Struct{Fields: set})
		}
	}
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: fields}}
}
