package assemble

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/model/merged"
)

// inConsul assembles a service of Consul's, for which every host name resolves to a link-local address.
func inConsul(service catalog.Service) *merged.Service {
	service.Name = catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "db"}
	resolve := func(string) dns.Answer { return dns.Answer{IPs: []netip.Addr{netip.MustParseAddr("169.254.7.7")}} }
	return Service(Input{Service: &service, Source: "consul", Resolve: resolve, HasIntentions: true, ConsulCA: true}, Rules{})
}

// proxied is a service with one instance, whose Connect proxy is changed by edit.
func proxied(edit func(*catalog.Proxy)) catalog.Service {
	proxy := catalog.Proxy{Instance: catalog.Instance{ID: "proxy", Address: catalog.Address{Host: "10.0.0.1", Port: 21000}}, For: "db", App: catalog.Address{Port: 80}}
	edit(&proxy)
	return catalog.Service{Instances: []catalog.Instance{{ID: "db", Address: catalog.Address{Host: "10.0.0.1", Port: 80}}}, Proxies: []catalog.Proxy{proxy}}
}

func TestARegistrationCannotChooseAVirtualIPOfConsuls(t *testing.T) {
	service := inConsul(proxied(func(p *catalog.Proxy) {
		p.DialedDirectly, p.Conditions = true, []catalog.Condition{{Health: catalog.Critical}}
		p.TaggedAddresses = map[string]catalog.Address{catalog.AssignedVirtualTag: {Host: "240.0.0.1"}, catalog.ChosenVirtualTag: {Host: "240.0.0.2"}}
	}))
	want := []merged.MeshAddress{{IP: netip.MustParseAddr("10.0.0.1"), Kind: merged.Direct}, {IP: netip.MustParseAddr("240.0.0.1")}}
	if !slices.Equal(service.MeshAddresses, want) {
		t.Errorf("its addresses are %v, want %v", service.MeshAddresses, want)
	}
	checkProblem(t, service, "240.0.0.2 is among the virtual IPs")
}

func TestNeitherPermissiveModeNorAGatewayGetsAroundASidecarsRules(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*catalog.Proxy)
		open bool
	}{
		"no rule":      {func(*catalog.Proxy) {}, true},
		"muster.allow": {func(p *catalog.Proxy) { p.Tags = []string{"muster.allow=web"} }, false},
		"a refusal":    {func(p *catalog.Proxy) { p.InboundRefusal = "an extension" }, false},
	} {
		asked := proxied(test.edit)
		asked.Proxies[0].Permissive, asked.Terminated = true, &catalog.Terminated{Links: []catalog.Link{{Gateway: "out"}}}
		service := inConsul(asked)
		permissive, dialled := service.Sidecars[0].Inbound.Permissive, slices.ContainsFunc(service.OutsideMesh(), merged.Endpoint.Serving)
		if permissive != test.open || dialled != test.open {
			t.Errorf("%s: permissive is %t, and dialled by its gateway is %t", name, permissive, dialled)
		}
	}
}

func TestPermissiveModeNeverOpensTheSidecarsOwnPort(t *testing.T) {
	service := inConsul(proxied(func(p *catalog.Proxy) { p.Permissive, p.App.Port = true, p.Address.Port }))
	if service.Sidecars[0].Inbound.Permissive {
		t.Error("the mesh's own connections would be passed on as they are")
	}
	checkProblem(t, service, "the application has the sidecar's own port")
}

func TestOnlyATerminatingGatewayHasTheVirtualIPsOfLinkedServices(t *testing.T) {
	stranger := registeredGateway("gw-2", "10.0.0.2", catalog.Gateway{Kind: catalog.MeshGateway})
	stranger.Sequence, stranger.TaggedAddresses = 1, map[string]catalog.Address{catalog.AssignedVirtualTag + ":db": {Host: "240.0.0.9"}}
	service := assembleGateways("", nil, registeredGateway("gw-1", "10.0.0.1", catalog.Gateway{Kind: catalog.TerminatingGateway}), stranger)
	if len(service.LinkedAddresses) > 0 {
		t.Errorf("it has %v, which Consul did not assign", service.LinkedAddresses)
	}
}

func TestADestinationsAddressesPassThePolicy(t *testing.T) {
	asked := catalog.Service{Terminated: &catalog.Terminated{Destination: true}}
	for _, host := range []string{"10.0.0.1", "127.0.0.1", "169.254.7.7", "name.test"} {
		asked.Instances = append(asked.Instances, catalog.Instance{ID: host, Address: catalog.Address{Host: host, Port: 80}, Subsets: []string{host}})
	}
	service := inConsul(asked)
	for _, endpoint := range service.OutsideMesh() {
		if endpoint.Serving() != (endpoint.ID == "10.0.0.1") {
			t.Errorf("%s is dialled at %v: %s", endpoint.ID, endpoint.Dial, endpoint.Reason)
		}
	}
	if len(service.Terminated.Addresses) != len(asked.Instances) || len(service.Sidecars) > 0 {
		t.Errorf("callers capture %v, and it has %d sidecars", service.Terminated.Addresses, len(service.Sidecars))
	}
}
