package routetable

import (
	"fmt"
	"net/netip"
	"strings"

	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/model/routing"
)

// addressLists divides the address lists of some steps into those for one address, which RBAC tests,
// and those for every entry of X-Forwarded-For, which it cannot.
func addressLists(steps []routing.Step) (single, forwarded []routing.AllowIPs) {
	for _, list := range routing.StepsOf[routing.AllowIPs](steps) {
		if list.Depth == routing.EveryDepth {
			forwarded = append(forwarded, list)
		} else {
			single = append(single, list)
		}
	}
	return single, forwarded
}

func forwardedForSettings(lists []routing.AllowIPs) *luav3.LuaPerRoute {
	all := &structpb.ListValue{}
	for _, list := range lists {
		ranges := scriptFields{}
		for _, r := range list.Ranges {
			ranges[leadingBits(r)] = structpb.NewBoolValue(true)
		}
		all.Values = append(all.Values, structpb.NewStructValue(&structpb.Struct{Fields: scriptFields{
			"deny":   structpb.NewBoolValue(list.Deny),
			"ranges": structpb.NewStructValue(&structpb.Struct{Fields: ranges}),
		}}))
	}
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: scriptFields{"lists": structpb.NewListValue(all)}}}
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
