package overrides

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
)

func TestPlanDrain(t *testing.T) {
	on := func(id, node string, subsets ...string) merged.Endpoint {
		return merged.Endpoint{ID: id, Node: node, Subsets: subsets, Dial: make([]netip.AddrPort, 1)}
	}
	canary, dead, authServer := on("canary", "n3"), merged.Endpoint{ID: "db-2", Node: "n5"}, on("web", "n1")
	canary.Canary, authServer.Independent = true, true
	services := []*merged.Service{
		{
			Name: catalog.ServiceName{Name: "web"}, Endpoints: []merged.Endpoint{on("web", "n1"), on("web", "n2"), canary},
			Backends: []merged.Backend{{Endpoints: []merged.Endpoint{authServer}}},
			Sidecars: []merged.Sidecar{{SidecarKey: merged.SidecarKey{Node: "n2", ProxyID: "web-proxy"}, InstanceID: "web", Allocation: "a11oc"}},
		},
		{Name: catalog.ServiceName{Name: "db"}, Endpoints: []merged.Endpoint{on("db-1", "n4"), dead}},
		{Name: catalog.ServiceName{Name: "api"}, Endpoints: []merged.Endpoint{on("api-1", "n6", "v1"), on("api-2", "n7", "v2")}},
		{Name: catalog.ServiceName{Name: "cart"}, Endpoints: []merged.Endpoint{on("works", "n8"), on("ejected", "n9")}},
	}
	isEjected := func(_ *merged.Service, e merged.Endpoint) bool { return e.ID == "ejected" }
	for _, c := range []struct {
		instance, node string
		force          bool
		want           string
	}{
		{"web", "n1", false, "n1 [instance web on n1 of service web] <nil>"},
		{"web", "", true, "is on several nodes (n1, n2)"},
		{"web-proxy", "", false, "n2 [instance web on n2 of service web] <nil>"},
		{"a11oc", "", false, "n2 [instance web on n2 of service web] <nil>"},
		{"canary", "", false, "n3 [instance canary on n3 of service web] <nil>"},
		{"", "n4", false, "no instance would serve db"},
		{"", "n4", true, "n4 [instance db-1 on n4 of service db] <nil>"},
		{"db-2", "", false, "n5 [instance db-2 on n5 of service db] <nil>"},
		{"api-2", "", false, "no instance would serve api"},
		{"works", "", false, "no instance would serve cart"},
		{"ejected", "", false, "n9 [instance ejected on n9 of service cart] <nil>"},
		{"canry", "", false, `did you mean "canary"`},
		{"", "elsewhere", false, "node elsewhere has no instance"},
		{"", "elsewhere", true, "elsewhere [] <nil>"},
	} {
		plan, err := PlanDrain(services, isEjected, override.Target{Kind: override.Drain, Instance: c.instance, Node: c.node}, c.force)
		if got := fmt.Sprintf("%s %v %v", plan.Target.Node, plan.Instances, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
