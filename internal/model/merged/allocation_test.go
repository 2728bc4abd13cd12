package merged

import (
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestSidecarIsFoundByItsAllocation(t *testing.T) {
	services := map[catalog.ServiceName]*Service{}
	add := func(allocation, service string, upstreams int) {
		name := catalog.ParseServiceName(service, "shop")
		if services[name] == nil {
			services[name] = &Service{Name: name}
		}
		id := allocation + "-" + service
		services[name].Sidecars = append(services[name].Sidecars,
			Sidecar{SidecarKey: SidecarKey{Service: name, ProxyID: id}, InstanceID: id, Allocation: allocation, Upstreams: make([]Upstream, upstreams)})
	}
	add("lone", "web", 0)
	add("mixed", "web", 1)
	add("mixed", "metrics", 0)
	add("twins", "web", 1)
	add("twins", "api", 1)
	var all Catalog
	all.Apply(NewChange(Contents{Services: services}))

	for identity, want := range map[catalog.ProxyIdentity]string{
		{Allocation: "lone"}:                           "lone-web",
		{Allocation: "mixed"}:                          "mixed-web",
		{Allocation: "mixed", SidecarFor: "metrics"}:   "mixed-metrics",
		{Allocation: "twins", SidecarFor: "shop/api"}:  "twins-api",
		{Allocation: "twins", SidecarFor: "twins-web"}: "twins-web",
		{Allocation: "twins"}:                          "name one with --sidecar-for",
		{Allocation: "lone", SidecarFor: "shop/api"}:   `service "shop/api" in allocation lone is not registered`,
		{Allocation: "unknown"}:                        "is not registered",
	} {
		key, err := all.FindSidecar(identity)
		if key.ProxyID != want && (err == nil || !strings.HasSuffix(err.Error(), want)) {
			t.Errorf("%+v: got %q, %v; want %q", identity, key.ProxyID, err, want)
		}
	}
}
