package merged

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

// changeOf makes services out of sidecars, each written "SERVICE NODE INSTANCE PROXY".
func changeOf(sidecars ...string) Change {
	services := map[catalog.ServiceName]*Service{}
	for _, text := range sidecars {
		words := strings.Fields(text)
		name := catalog.ParseServiceName(words[0], "")
		if services[name] == nil {
			services[name] = &Service{Name: name}
		}
		services[name].Sidecars = append(services[name].Sidecars, Sidecar{SidecarKey: SidecarKey{Service: name, Node: words[1], ProxyID: words[3]}, InstanceID: words[2]})
	}
	return NewChange(Contents{Services: services})
}

func TestCatalogAddsChangesUp(t *testing.T) {
	var c Catalog
	c.Apply(changeOf("web n i p", "shop/cart n i p", "db n i p"))
	c.Apply(changeOf("api n i p"))
	c.Apply(NewChange(Contents{Services: map[catalog.ServiceName]*Service{catalog.ParseServiceName("db", ""): nil}}))
	var got []string
	for _, service := range c.Services() {
		got = append(got, service.Name.String())
	}
	if want := []string{"api", "web", "shop/cart"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFindSidecar(t *testing.T) {
	var c Catalog
	c.Apply(changeOf("web n1 w proxy", "web n2 w proxy", "shop/cart n1 c1 cart-proxy", "db n1 d1 d1", "other n3 db p3"))
	for identity, want := range map[catalog.ProxyIdentity]string{
		{ID: "cart-proxy"}:              "shop/cart on n1",
		{ID: "proxy", Node: "n2"}:       "web on n2",
		{SidecarFor: "c1"}:              "shop/cart on n1",
		{SidecarFor: "shop/cart"}:       "shop/cart on n1",
		{SidecarFor: "web", Node: "n1"}: "web on n1",
		{SidecarFor: "db"}:              "other on n3",
		{SidecarFor: "default/db"}:      "db on n1",
		{ID: "proxy"}:                   `proxy ID "proxy" is ambiguous: it could be "proxy" of service web on node "n1" or "proxy" of service web on node "n2"`,
		{SidecarFor: "web"}:             `instance or service "web" is ambiguous`,
		{SidecarFor: "cart"}:            `instance or service "cart" is not registered`,
		{ID: "proxy", Node: "n3"}:       `proxy ID "proxy" on node "n3" is not registered`,
	} {
		key, err := c.FindSidecar(identity)
		got := fmt.Sprintf("%s on %s", key.Service, key.Node)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) || errors.Is(err, ErrNotRegistered) != strings.HasSuffix(want, "not registered") {
			t.Errorf("%+v: got %s, want %s", identity, got, want)
		}
	}
}

func TestOverlap(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"127.0.0.1:80", "127.0.0.1:80"}: true,
		{"0.0.0.0:80", "127.0.0.1:80"}:   true,
		{"[::]:80", "[::1]:80"}:          true,
		{"127.0.0.1:80", "127.0.0.2:80"}: false,
		{"0.0.0.0:80", "0.0.0.0:81"}:     false,
		{"0.0.0.0:80", "[::1]:80"}:       false,
	} {
		a, b := netip.MustParseAddrPort(pair[0]), netip.MustParseAddrPort(pair[1])
		if Overlap(a, b) != want || Overlap(b, a) != want {
			t.Errorf("Overlap(%s, %s) is not %t both ways", a, b, want)
		}
	}
}
