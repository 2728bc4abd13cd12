package watch

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/options"
)

var ownCA = options.CAOf(mesh.Trust{Domain: "own"}, &builtInIssuer{})

func gatewayNamed(name string) options.Gateway {
	return options.Gateway{Name: name, Listeners: []options.GatewayListener{{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80")}}}
}

func (h *harness) meshSink(source int) mesh.Sink {
	h.t.Helper()
	sink, ok := h.sinks[source].(mesh.Sink)
	if !ok {
		h.t.Fatal("the sink takes no news of the mesh")
	}
	return sink
}

func TestServicesOfOneNameInTwoSourcesHaveIdentitiesOfTheirOwn(t *testing.T) {
	run(t, 2, func(h *harness) {
		rules := Rules{CA: ownCA}
		h.register(0, registered("web", "", 1))
		h.register(1, registered("web", "", 2))
		web := catalog.ParseServiceName("web", "")
		first, second := mesh.ServiceIdentity(mesh.BuiltIn, "s0", web), mesh.ServiceIdentity(mesh.BuiltIn, "s1", web)
		for _, step := range []struct {
			members               []PoolMember
			identities, displaced []mesh.Identity
		}{
			{nil, []mesh.Identity{first}, []mesh.Identity{second}},
			{[]PoolMember{{Source: "s1"}}, []mesh.Identity{second}, nil},
			{[]PoolMember{{Source: "s0"}, {Source: "s1"}}, []mesh.Identity{first, second}, nil},
		} {
			if step.members != nil {
				rules.Pools = []Pool{{Service: web, Members: step.members}}
			}
			if err := h.SetRules(rules); err != nil {
				t.Fatal(err)
			}
			got := h.published()["web"]
			if first == second || !slices.Equal(got.Identities, step.identities) || !slices.Equal(got.Displaced, step.displaced) || got.Sidecars[0].Identity != step.identities[0] {
				t.Errorf("with the members %v, it is %+v", step.members, got)
			}
		}
	})
}

func TestConsulsAuthorityComesFirstOnlyWhereItMayBeNeeded(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.meshSink(0).UpdateAccess(&mesh.Access{Trust: mesh.Trust{Domain: "c.consul"}})
		if err := h.SetRules(Rules{CA: ownCA}); err != nil {
			t.Fatal(err)
		}
		byTags, mixed := registeredAt(2, "muster.sidecar.port=21001"), withProxy()
		byTags.Services[0].Instances[0].ID = "tagged"
		mixed.Services[0].Instances = append(mixed.Services[0].Instances, byTags.Services[0].Instances[0])
		for i, step := range []struct {
			update catalog.Update
			first  mesh.Authority
		}{{registeredAt(1), mesh.Consul}, {byTags, mesh.BuiltIn}, {mixed, mesh.Consul}} {
			if got, _ := h.publish(step.update); len(got.Identities) != 2 || got.Identities[0].Authority != step.first {
				t.Errorf("in step %d, the identities are %+v", i, got.Identities)
			}
		}
	})
}

func TestAnIngressEntryNeedsItsFleet(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.meshSink(0).UpdateTraffic(&mesh.Traffic{Ingresses: map[string]*mesh.Ingress{"edge": {}}})
		h.register(0)
		for _, step := range []struct{ fleets, problems []string }{
			{nil, nil}, {[]string{"other"}, []string{"ingress-gateway edge"}}, {[]string{"other", "edge"}, nil},
		} {
			var rules Rules
			for _, name := range step.fleets {
				rules.Gateways = append(rules.Gateways, gatewayNamed(name))
			}
			if err := h.SetRules(rules); err != nil {
				t.Fatal(err)
			}
			h.published()
			h.expectProblems(step.problems...)
		}
	})
}
