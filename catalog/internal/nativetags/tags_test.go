package nativetags

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

// parse reads tags that are separated by spaces and lack their prefix.
func parse(tags string) *Settings {
	return Parse(strings.Fields(prefix+strings.ReplaceAll(tags, " ", " "+prefix)), "shop")
}

func checkMistake(t *testing.T, got []catalog.Problem, want string) {
	t.Helper()
	if (len(got) == 0) != (want == "") || !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("mistakes are %v, want %q", got, want)
	}
}

func upstream(namespace, name string, port uint16) catalog.Upstream {
	return catalog.Upstream{Service: catalog.ServiceName{Namespace: namespace, Name: name}, Bind: catalog.Address{Port: port}}
}

func TestInstanceTags(t *testing.T) {
	for _, test := range []struct {
		tags    string
		want    Settings
		mistake string
	}{
		{"enable=true", Settings{}, ""},
		{"Enable=No", Settings{Disabled: true}, ""},
		{"protocol=GRPC", Settings{Protocol: catalog.GRPC}, ""},
		{"weight=0", Settings{Weight: new(uint16(0))}, ""},
		{"weight=bad WEIGHT=7", Settings{Weight: new(uint16(7))}, ""},
		{"address_mode=host port=81", Settings{Address: address.Demand{Mode: catalog.AddressHost, Port: address.Port{Number: 81}}}, ""},
		{"port=admin sidecar.port=mesh-in", Settings{Address: address.Demand{Port: address.Port{Label: "admin"}}, SidecarPort: address.Port{Label: "mesh-in"}}, ""},
		{"canary=yes", Settings{Canary: true}, ""},
		{"allow=web,other/*", Settings{Restricted: true, Allow: []catalog.ServiceName{{Namespace: "other", Name: "*"}, {Namespace: "shop", Name: "web"}}}, ""},
		{"allow=web,/api", Settings{Restricted: true}, "nobody may call it"},
		{"routed_by=web,*", Settings{RoutedBy: []string{"*", "web"}}, ""},
		{"sidecar.port=1 sidecar.bind=[::] sidecar.app_address=::1", Settings{SidecarPort: address.Port{Number: 1}, SidecarBind: netip.IPv6Unspecified(), SidecarApp: netip.IPv6Loopback()}, ""},
		{"upstream.ops/db=2 upstream.api.v2=1", Settings{Upstreams: []catalog.Upstream{upstream("shop", "api.v2", 1), upstream("ops", "db", 2)}}, ""},
		{"upstream.api=1 Upstream.api=2", Settings{Upstreams: []catalog.Upstream{upstream("shop", "api", 2)}}, ""},
		{"upstream.api=1 upstream.API=2", Settings{Upstreams: []catalog.Upstream{upstream("shop", "API", 2), upstream("shop", "api", 1)}}, ""},

		{"protocol=udp", Settings{}, "until then it is ignored"},
		{"weight=65536", Settings{}, "until then it is ignored"},
		{"enable=maybe", Settings{Unusable: "muster.enable=maybe"}, "gets no traffic"},
		{"port=0", Settings{Unusable: "muster.port=0"}, "gets no traffic"},
		{"address_mode=bridge", Settings{Unusable: "muster.address_mode=bridge"}, "gets no traffic"},
		{"sidecar.port", Settings{Unusable: "muster.sidecar.port"}, "gets no traffic"},
		{"sidecar.bind=eth0", Settings{Unusable: "muster.sidecar.bind=eth0"}, "is not an IP"},
		{"upstream.a=x upstream.b=1", Settings{Upstreams: []catalog.Upstream{upstream("shop", "b", 1)}}, "lacks this upstream"},
		{"upstream.=1", Settings{}, "names no service"},
		{"wieght=2", Settings{}, "did you mean muster.weight?"},
		{"upstreams.api=1", Settings{}, "did you mean muster.upstream.api?"},
		{"colour=red", Settings{}, "see docs/reference/tags.md"},
		{"alow=web", Settings{Restricted: true}, "did you mean muster.allow?"},
		{"allow:web,api", Settings{Restricted: true}, "nobody may call it"},
		{"allow_from=web", Settings{Restricted: true}, "did you mean muster.allow?"},
		{"allow_ips=::1", Settings{Restricted: true}, "did you mean muster.ip_allow?"},
	} {
		t.Run(test.tags, func(t *testing.T) {
			got := parse(test.tags)
			if diff := cmp.Diff(&test.want, got, cmpopts.IgnoreFields(Settings{}, "Mistakes", "Dropped", "mistakeOf", "Guarded", "LostGuard"), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			checkMistake(t, got.Mistakes, test.mistake)
		})
	}
}

func TestSpacesAndOtherToolsTagsAreIgnored(t *testing.T) {
	got := Parse([]string{"", "v2", "mustered=1", "traefik.enable=false", " MUSTER.protocol = http "}, "")
	if got.Protocol != catalog.HTTP || got.Disabled || len(got.Mistakes) > 0 {
		t.Errorf("got %+v, want only the protocol set", got)
	}
}
