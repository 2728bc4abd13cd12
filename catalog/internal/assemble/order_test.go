package assemble

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/testutil/seeded"
)

// drawService draws from few values, so that addresses, IDs and votes often collide.
func drawService(t *rapid.T) (service catalog.Service) {
	hosts := rapid.SampledFrom([]string{"10.0.0.1", "10.0.1.1", "two.test", "gone.test", "127.0.0.1"})
	words := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{
		"warning", "critical", "path=/x", "path=/y", "path=bad", "host=a.test", "host=A.test", "route.b.path=/b", "hots=x",
		"tcp_port=1", "gateway=x", "protocol=http", "protocol=grpc", "weight=3", "enable=false", "sidecar.port=90",
		"upstream.x=1", "upstream.y=1",
	}), 0, 4, func(word string) string { return strings.Split(word, "=")[0] })
	for n := range rapid.IntRange(2, 6).Draw(t, "instances") {
		i := instance(fmt.Sprintf("i%d %s 80 %s", n/2, hosts.Draw(t, "host"), strings.Join(words.Draw(t, "words"), " ")))
		i.Node.Name, i.Sequence = fmt.Sprint("n", n%2), rapid.Uint64Max(3).Draw(t, "sequence")
		service.Instances = append(service.Instances, i)
		for p := range rapid.SampledFrom([]uint16{0, 0, 0, 1, 2}).Draw(t, "proxies") {
			proxy := catalog.Proxy{Instance: instance(fmt.Sprintf("p%d-%d 10.0.0.1 %d", n, p, 21000+p)), For: i.ID, App: catalog.Address{Port: 80}}
			proxy.Node = i.Node
			service.Proxies = append(service.Proxies, proxy)
		}
	}
	return service
}

func TestOrderOfInputDoesNotMatter(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		service := drawService(t)
		shuffled := catalog.Service{
			Instances: rapid.Permutation(service.Instances).Draw(t, "instances"),
			Proxies:   rapid.Permutation(service.Proxies).Draw(t, "proxies"),
		}
		for i := range shuffled.Instances {
			shuffled.Instances[i].Tags = rapid.Permutation(shuffled.Instances[i].Tags).Draw(t, "tags")
		}
		if diff := cmp.Diff(build(service, meshOn), build(shuffled, meshOn), cmpopts.EquateComparable(netip.AddrPort{}, netip.Addr{})); diff != "" {
			t.Fatalf("(-in order +shuffled):\n%s", diff)
		}
	})
}
