package freeze

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var refusal = routing.Refuse{Reason: "closed"}

func TestAFleetKeepsItsRoutesAndTakesCertificatesAndNarrowing(t *testing.T) {
	route := func(host string, steps ...routing.Step) []routing.Route {
		return []routing.Route{{Placement: routing.Placement{Name: "r"}, Rule: routing.When(routing.HostIs(host)), Steps: steps}}
	}
	staff := routing.Name{Name: "staff"}
	frozen := &fleet.Fleet{Routes: route("old.test", routing.RewriteHost{Host: "old"}), Listeners: []fleet.Listener{{Name: "web"}}}
	live := &fleet.Fleet{
		Routes: route("new.test", routing.RewriteHost{Host: "new"}, refusal), Certificates: []fleet.CertificateUse{{Name: "renewed"}},
		Listeners:   []fleet.Listener{{Name: "web", Middlewares: []routing.Name{staff}}, {Name: "more"}},
		Middlewares: []routing.Middleware{{Name: staff, Steps: []routing.Step{refusal}}}, Patches: []fleet.Patch{{Name: "p"}},
	}
	served, outcome := Fleet(frozen, live)
	want := &fleet.Fleet{
		Routes: route("old.test", refusal, routing.RewriteHost{Host: "old"}), Certificates: live.Certificates, Listeners: live.Listeners[:1], Middlewares: live.Middlewares,
	}
	if !reflect.DeepEqual(served, want) {
		t.Errorf("served %+v, want %+v", served, want)
	}
	if !slices.Equal(outcome.Waiting, []string{"route r is changed", "listener more is new", "its settings are changed"}) {
		t.Errorf("%q wait", outcome.Waiting)
	}
	if _, outcome := Fleet(live, live); len(outcome.Waiting) > 0 || outcome.Narrowed {
		t.Errorf("with no change: %+v", outcome)
	}
}

func TestABackendWhoseTagsHaveGoneKeepsTheServicesInstances(t *testing.T) {
	at := func(id string, port uint16, subsets ...string) merged.Endpoint {
		return merged.Endpoint{ID: id, Address: catalog.Address{Host: id, Port: port}, Dial: make([]netip.AddrPort, 1), Subsets: subsets}
	}
	backend := func(name string, endpoints ...merged.Endpoint) merged.Backend {
		return merged.Backend{Fleet: "edge", Backend: routing.Backend{Name: routing.Name{Name: name}}, Endpoints: endpoints}
	}
	frozen := &merged.Service{
		Endpoints: []merged.Endpoint{at("stays", 80, "v1"), at("goes", 80)},
		Backends:  []merged.Backend{backend("own", at("stays", 80), at("goes", 80)), backend("other port", at("stays", 81), at("goes", 81))},
	}
	live := &merged.Service{Endpoints: []merged.Endpoint{at("stays", 80), at("comes", 80)}}
	served, _ := Service(frozen, live)
	if want := []merged.Backend{backend("own", live.Endpoints...), backend("other port", at("stays", 81))}; !reflect.DeepEqual(served.Backends, want) {
		t.Errorf("served %+v, want %+v", served.Backends, want)
	}
	if got := served.Endpoints[0].Subsets; !slices.Equal(got, []string{"v1"}) {
		t.Errorf("the instance is in the subsets %q", got)
	}
}

func TestARegisteredGatewayKeepsItsRoutesAndTakesCertificatesAndRefusals(t *testing.T) {
	name := mesh.GatewayName{Kind: catalog.APIGateway, Name: "api"}
	traffic := func(certificate, to string, steps ...routing.Step) *mesh.Traffic {
		return &mesh.Traffic{Gateways: map[mesh.GatewayName]*mesh.Gateway{name: {Listeners: []mesh.GatewayListener{{
			Port: 443, Certificates: []mesh.GatewayCertificate{{Name: certificate}},
			Routes: []mesh.GatewayRoute{{Name: "r", Steps: steps, To: []mesh.GatewayService{{Name: to}}}},
		}}}}}
	}
	served, waiting := Traffic(traffic("old", "a"), traffic("renewed", "b", refusal))
	if !reflect.DeepEqual(served, traffic("renewed", "a", refusal)) || len(waiting) != 1 {
		t.Errorf("served %+v, with %v waiting", served.Gateways[name], waiting)
	}
	if _, waiting := Traffic(traffic("old", "a"), traffic("renewed", "a")); len(waiting) > 0 {
		t.Errorf("%v wait after a renewal", waiting)
	}
}
