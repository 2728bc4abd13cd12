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

func checkMistake(t *testing.T, got []Mistake, want string) {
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
		{"allow=web", Settings{Restricted: true}, ""},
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
		{"colour=red", Settings{}, "see docs/tags.md"},
		{"alow=web", Settings{Restricted: true}, "did you mean muster.allow?"},
		{"allow:web,api", Settings{Restricted: true}, ""},
		{"allow_from=web", Settings{Restricted: true}, "did you mean muster.allow?"},
	} {
		t.Run(test.tags, func(t *testing.T) {
			got := parse(test.tags)
			if diff := cmp.Diff(&test.want, got, cmpopts.IgnoreFields(Settings{}, "Mistakes"), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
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

func describeRoutes(s *Settings) string {
	var routes []string
	for _, r := range s.Routes {
		var hosts []string
		for _, match := range r.Rule {
			hosts = append(hosts, strings.SplitN(match.String(), "/", 2)[0])
		}
		text := strings.TrimSuffix(strings.Join(hosts, ","), "*") + r.Rule[0][len(r.Rule[0])-1].Value
		if len(r.Steps) > 0 {
			text += " stripped"
		}
		routes = append(routes, text+mark(" @", r.Gateways)+mark(" #", r.Listeners))
	}
	for _, r := range s.TCPRoutes {
		routes = append(routes, fmt.Sprintf(":%d%s", r.Port, mark(" @", r.Gateways)))
	}
	return strings.Join(routes, "; ")
}

func mark(sign string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return sign + strings.Join(names, ",")
}

func TestRouteTags(t *testing.T) {
	for _, test := range []struct{ tags, want, mistake string }{
		{"host=B.test.,*.a.test,192.0.2.1", "*.a.test,192.0.2.1,b.test/", ""},
		{"host=a.test,*", "/", ""},
		{"path=/api//v1/ strip_prefix=true", "/api/v1 stripped", ""},
		{"host=a.test tcp_port=5432 gateway=y,x,y listener=web", "a.test/ @x,y #web; :5432 @x,y", ""},
		{"gateway=x route.b.path=/b route.a.path=/a route.a.gateway=y", "/a @y; /b @x", ""},
		{"host=a.test route.b.path=/b route.c.tcp_port=1", "a.test/; /b; :1", ""},
		{"gateway=x", "", ""},

		{"host=a.test,A.test", "a.test/", "listed twice"},
		{"host=http://a.test route.b.path=/b", "/b", "is not a host"},
		{"host=a.test:80", "", "is not a host"},
		{"host=a.*.test", "", "is not a host"},
		{`host="a.test`, "", "is not a host"},
		{"host= path=/a", "", "list of hosts is empty"},
		{"path=api tcp_port=1", ":1", "does not start with /"},
		{"path=/api/*", "", "not a plain prefix"},
		{"path=/a?b=c", "", "not a plain prefix"},
		{"path=/100%", "", "not a plain prefix"},
		{"path=/a strip_prefix=maybe", "", "the route is not served"},
		{"path=/a tcp_port=1 gateway=", "", "list of names is empty"},
		{"path=/a tcp_port=0", "/a", "not a number from 1"},
		{"strip_prefix=true", "", "no host or path tag beside it"},
		{"route.host=a.test", "", "want muster.route.NAME.KEY"},
		{"route.a.path=/a route.a.colour=red", "/a", "unknown key"},

		// Serving these without the misspelt tag would expose more than was meant.
		{"hots=a.test path=/a", "", "did you mean muster.host?"},
		{"route.a.host=a.test route.a.pth=/a path=/b", "/b", "did you mean muster.route.a.path?"},
		{"gatway=private path=/a route.b.path=/b", "", "may be part of it"},
		{"gateway:private path=/a", "", "want KEY=VALUE"},
		{"route.a.host:a.test route.a.path=/a", "", "want KEY=VALUE"},
		{"routes.a.gateway=private route.a.path=/a", "", "did you mean muster.route.a.gateway?"},
		{"route.a.allow=web route.a.path=/a path=/b", "/b", "may be part of it"},
		{"hots=b.test host=a.test", "a.test/", "unknown key"},
	} {
		t.Run(test.tags, func(t *testing.T) {
			settings := parse(test.tags)
			if got := describeRoutes(settings); got != test.want {
				t.Errorf("routes are %q, want %q", got, test.want)
			}
			checkMistake(t, settings.Mistakes, test.mistake)
		})
	}
}
