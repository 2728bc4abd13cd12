package xds

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

var (
	outProxy   = catalog.ProxyIdentity{ID: "out"}
	virtualIPs = rapid.SampledFrom([]netip.Addr{netip.MustParseAddr("240.0.0.1"), netip.MustParseAddr("240.0.0.2"), netip.MustParseAddr("10.0.0.1")})
)

// drawTransparent may put a sidecar in transparent mode.
func drawTransparent(t *rapid.T, sidecar *merged.Sidecar) {
	if !rapid.Bool().Draw(t, "transparent") {
		return
	}
	sidecar.Transparent = &merged.Transparent{Bind: local(15001), Defaults: merged.Upstream{Bind: local(15001), Connect: true}}
	if rapid.Bool().Draw(t, "own settings") {
		own := merged.VirtualUpstream{Upstream: sidecar.Transparent.Defaults, Listed: rapid.Bool().Draw(t, "listed upstream")}
		own.Service, own.ConnectTimeout = named(backendNames.Draw(t, "of")), time.Second
		sidecar.Transparent.Upstreams = []merged.VirtualUpstream{own}
	}
}

// drawAddresses may give a service, which may be nil, an address in the mesh and a terminating gateway.
func drawAddresses(t *rapid.T, service *merged.Service) {
	if service == nil {
		return
	}
	if rapid.Bool().Draw(t, "addressed") {
		kind := rapid.SampledFrom([]merged.MeshAddressKind{merged.AssignedVirtual, merged.ChosenVirtual, merged.Direct}).Draw(t, "kind")
		service.MeshAddresses = []merged.MeshAddress{{IP: virtualIPs.Draw(t, "IP"), Kind: kind}}
	}
	if rapid.Bool().Draw(t, "linked") {
		service.Terminated = &merged.Terminated{
			Links:    []catalog.Link{{Gateway: rapid.SampledFrom([]string{"out", "other"}).Draw(t, "gateway")}},
			Protocol: protocols.Draw(t, "linked protocol"), Subsets: []string{"v1"}, Destination: rapid.Bool().Draw(t, "Destination"),
			Addresses: []merged.DestinationAddress{{Address: catalog.Address{Host: "x.test", Port: 443}, Subset: "v1"}},
		}
	}
}

// drawTerminatingGateway returns the service out, whose gateway has the virtual IP of one linked service.
func drawTerminatingGateway(t *rapid.T) *merged.Service {
	service := backend("out", 8443)
	service.Gateway = catalog.TerminatingGateway
	service.LinkedAddresses = map[string]merged.MeshAddress{backendNames.Draw(t, "linked name"): {IP: virtualIPs.Draw(t, "linked IP")}}
	service.Sidecars = []merged.Sidecar{{
		SidecarKey: merged.SidecarKey{Service: service.Name, ProxyID: "out"}, InstanceID: "out", Identity: mesh.Identity{Authority: mesh.Consul, Service: service.Name},
		Gateway: &merged.Gateway{Kind: catalog.TerminatingGateway, Binds: []netip.AddrPort{local(8443)}},
	}}
	return service
}

// transparentService is a service in the mesh with a virtual IP, whose only sidecar is transparent and has the service's name.
func transparentService(name string, number int) *merged.Service {
	service := meshed(backend(name, 8000))
	identity := mesh.Identity{Authority: mesh.Consul, Service: service.Name}
	service.Identities = []mesh.Identity{identity}
	service.MeshAddresses = []merged.MeshAddress{{IP: netip.AddrFrom4([4]byte{240, 0, byte(number >> 8), byte(number)})}}
	service.Sidecars = []merged.Sidecar{{
		SidecarKey: merged.SidecarKey{Service: service.Name, ProxyID: name}, InstanceID: name, Identity: identity,
		Transparent: &merged.Transparent{Bind: local(15001), Defaults: merged.Upstream{Bind: local(15001), Connect: true}},
	}}
	return service
}

func consulMesh(policy mesh.Policy, intentions map[string][]mesh.Intention) mesh.State {
	trust := mesh.Trust{Domain: "td.consul", Datacenter: "dc1", Roots: "roots"}
	return mesh.State{Source: "consul", Access: &mesh.Access{Trust: trust, Known: true, Default: policy, Intentions: intentions}}
}

func TestATransparentSidecarGetsWhatIntentionsLetItCall(t *testing.T) {
	allow := func(source string) mesh.Intention { return mesh.Intention{Source: source, Allows: true} }
	deny := func(source string) mesh.Intention { return mesh.Intention{Source: source} }
	type intentions = map[string][]mesh.Intention
	unread := consulMesh(mesh.Allow, nil)
	unread.Access.Known = false
	for name, test := range map[string]struct {
		state mesh.State
		want  string
	}{
		"a default that allows":             {consulMesh(mesh.Allow, intentions{"a": {deny("web")}, "big": {deny("other")}}), "Big web"},
		"a default that denies":             {consulMesh(mesh.Deny, intentions{"big": {allow("web")}, "a": {allow("other")}}), "Big"},
		"a destination before a source":     {consulMesh(mesh.Deny, intentions{"a": {deny("*")}, "*": {allow("web")}}), "Big web"},
		"an exact pair before a wildcard":   {consulMesh(mesh.Allow, intentions{"a": {deny("*"), allow("web")}, "*": {deny("*")}}), "a"},
		"permissions, whatever they permit": {consulMesh(mesh.Deny, intentions{"a": {{Source: "web", Permissions: []mesh.Permission{{}}}}}), "a"},
		"intentions that are not known":     {unread, ""},
	} {
		server, err := NewServer(Options{})
		must(t, err)
		services := randomCatalog{}
		for i, name := range []string{"a", "Big", "web"} {
			services[named(name)] = transparentService(name, i+1)
		}
		server.cache.Apply(withMesh(services.whole(), test.state))
		sets, err := server.cache.Snapshot(cache.Proxy(catalog.ProxyIdentity{ID: "web"}))
		must(t, err)
		var got []string
		for _, endpoints := range sets[resource.Endpoints] {
			got = append(got, strings.TrimSuffix(endpoints.Name, "~mesh~virtual"))
		}
		if slices.Sort(got); strings.Join(got, " ") != test.want {
			t.Errorf("%s: it gets %q, want %q", name, got, test.want)
		}
	}
}

func TestSidecarsThatMayCallEverythingShareTheWorkOfAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, true)
		const count = 50
		services := randomCatalog{}
		for i := range count {
			service := transparentService(fmt.Sprint("s", i), i+1)
			services[service.Name] = service
		}
		f.cache.Apply(withMesh(services.whole(), consulMesh(mesh.Allow, nil)))
		var watches []*cache.Watch[cache.View]
		for name := range services {
			watch := f.cache.WatchView(cache.Proxy(catalog.ProxyIdentity{ID: name.Name}), func(time.Time) {})
			defer watch.Close()
			watches = append(watches, watch)
		}
		before := f.metric("muster_xds_encoded_resources_total")
		f.put(transparentService("new", count+1))
		if encoded := f.metric("muster_xds_encoded_resources_total") - before; encoded != 3 {
			t.Errorf("a new service costs %d encodings, want one cluster, one route table and one listener", encoded)
		}
		for _, watch := range watches {
			if watch.Value().Sets[resource.Cluster].Find("new~mesh~virtual") == nil {
				t.Fatalf("%s lacks the new service", watch.Value().Sidecar.ProxyID)
			}
		}
	})
}
