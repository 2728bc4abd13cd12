package assemble

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

func registeredGateway(id, host string, settings catalog.Gateway) catalog.Proxy {
	return catalog.Proxy{Gateway: &settings, Instance: catalog.Instance{
		ID: id, Node: catalog.Node{Name: "n", Address: "10.0.0.9"}, Address: catalog.Address{Host: host, Port: 8443},
		TaggedAddresses: map[string]catalog.Address{"wan": {Host: "192.0.2.1", Port: 443}},
	}}
}

func assembleGateways(datacenter string, instances []catalog.Instance, proxies ...catalog.Proxy) *merged.Service {
	name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "gw", Datacenter: datacenter}
	return Service(Input{Service: &catalog.Service{Name: name, Instances: instances, Proxies: proxies}, Source: "consul", ConsulCA: true}, Rules{})
}

func hasProblem(service *merged.Service, cause string) bool {
	return slices.ContainsFunc(service.Problems, func(p catalog.Problem) bool { return strings.Contains(p.Cause, cause) })
}

func TestWhereAGatewayListens(t *testing.T) {
	const meshKind = catalog.MeshGateway
	wildcard := map[string]catalog.Address{"all": {Host: "0.0.0.0", Port: 8443}, "again": {Host: "0.0.0.0", Port: 8443}}
	for _, c := range []struct {
		host           string
		settings       catalog.Gateway
		binds, problem string
	}{
		{"10.0.0.1", catalog.Gateway{Kind: meshKind}, "[10.0.0.1:8443]", ""},
		{"", catalog.Gateway{Kind: meshKind}, "[0.0.0.0:8443]", ""},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, BindTaggedAddresses: true}, "[10.0.0.1:8443 192.0.2.1:443]", ""},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, BindTaggedAddresses: true, NoDefaultBind: true}, "[192.0.2.1:443]", ""},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, BindAddresses: wildcard}, "[0.0.0.0:8443]", ""},
		{"10.0.0.1", catalog.Gateway{Kind: catalog.IngressGateway, BindTaggedAddresses: true}, "[10.0.0.1:0 192.0.2.1:0]", ""},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, NoDefaultBind: true}, "[]", "no other address"},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, BindAddresses: map[string]catalog.Address{"a": {Host: "eth0", Port: 1}}}, "[10.0.0.1:8443]", "is not an IP"},
		{"10.0.0.1", catalog.Gateway{Kind: meshKind, BindAddresses: map[string]catalog.Address{"a": {Host: "::1"}}}, "[10.0.0.1:8443]", "port 0"},
	} {
		service := assembleGateways("", nil, registeredGateway("gw-1", c.host, c.settings))
		binds := fmt.Sprint(service.Sidecars[0].Gateway.Binds)
		if binds != c.binds || hasProblem(service, c.problem) != (c.problem != "") {
			t.Errorf("%+v at %q binds %s, want %s; problems %v, want %q", c.settings, c.host, binds, c.binds, service.Problems, c.problem)
		}
	}
	refusing := registeredGateway("gw-1", "10.0.0.1", catalog.Gateway{Kind: meshKind})
	refusing.InboundRefusal = "an extension"
	if binds := assembleGateways("", nil, refusing).Sidecars[0].Gateway.Binds; len(binds) > 0 {
		t.Errorf("with a rule that cannot be applied, it binds %v", binds)
	}
}

func TestWhereAGatewayIsDialled(t *testing.T) {
	gateway := registeredGateway("gw-1", "10.0.0.1", catalog.Gateway{Kind: catalog.MeshGateway})
	if local := assembleGateways("", nil, gateway); fmt.Sprint(local.Endpoints[0].Dial) != "[10.0.0.1:8443]" || local.Gateway != catalog.MeshGateway {
		t.Errorf("in its own datacenter it is %+v", local)
	}
	if remote := assembleGateways("dc2", nil, gateway); fmt.Sprint(remote.Endpoints[0].Dial) != "[192.0.2.1:443]" || len(remote.Sidecars) > 0 {
		t.Errorf("from another datacenter it is %+v", remote)
	}

	loopback := registeredGateway("gw-2", "10.0.0.2", *gateway.Gateway)
	loopback.TaggedAddresses["wan"] = catalog.Address{Host: "127.0.0.1", Port: 22}
	if remote := assembleGateways("dc2", nil, loopback); remote.Endpoints[0].Serving() || !hasProblem(remote, "address refused") {
		t.Errorf("at an address that the policy refuses it is %+v", remote)
	}

	other := registeredGateway("gw-3", "10.0.0.3", catalog.Gateway{Kind: catalog.TerminatingGateway})
	other.Sequence = 9
	if mixed := assembleGateways("", nil, other, gateway); mixed.Gateway != catalog.MeshGateway || mixed.Endpoints[1].Serving() || !hasProblem(mixed, "older registration") {
		t.Errorf("beside a newer one of another kind it is %+v", mixed)
	}

	instance := catalog.Instance{ID: "app", Address: catalog.Address{Host: "10.0.0.4", Port: 80}}
	shared := assembleGateways("", []catalog.Instance{instance}, gateway)
	if shared.Gateway != "" || shared.Meshed || len(shared.Endpoints) != 1 || !shared.Endpoints[0].Serving() || !hasProblem(shared, "shares its name") {
		t.Errorf("beside an instance of its name it is %+v", shared)
	}
}
