package cache

import (
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// addressTables are the tables of transparent mode. None is computed unless a sidecar in that mode is connected.
type addressTables struct {
	// addressed has the services that may have an address, by their names in lower case, and all of them under "*".
	addressed     *memo.Set[string, addressedService]
	meshAddresses *memo.Func[catalog.ServiceName, []merged.MeshAddress]
	bySource      *memo.Func[struct{}, translate.IntentionsBySource]
	reaches       *memo.Func[string, translate.Reach]
}

// addressedService is a service, or its discovery chain. Each comes and goes by itself.
type addressedService struct {
	name    catalog.ServiceName
	ofChain bool
}

type transparentKey struct {
	sidecar.Transparent
	requests uint32
}

// declareAddresses declares the tables, and returns how planners read them.
func (t *tables) declareAddresses() translate.Addresses {
	g := &t.graph
	t.addressed = memo.NewSet[string, addressedService](g)
	t.meshAddresses = memo.NewFunc(g, func(name catalog.ServiceName) []merged.MeshAddress {
		return translate.MeshAddressesOf(name, t.services.Get, t.chains.Get(name))
	}, slices.Equal)
	t.bySource = memo.NewFunc(g, func(all struct{}) translate.IntentionsBySource { return translate.IndexIntentions(t.mesh.Get(all)) }, deepEqual)
	t.reaches = memo.NewFunc(g, func(caller string) translate.Reach { return t.bySource.Get(struct{}{}).Reach(caller) }, equal)
	return translate.Addresses{
		MeshAddresses: t.meshAddresses.Get,
		Addressed: func(name string) []catalog.ServiceName {
			return lists.Map(t.addressed.Members(name), func(s addressedService) catalog.ServiceName { return s.name })
		},
	}
}

func (t *tables) putAddressed(service addressedService, hasAddress bool) {
	t.addressed.Put(mesh.Anyone, service, hasAddress)
	if name := strings.ToLower(service.name.Name); name != mesh.Anyone {
		t.addressed.Put(name, service, hasAddress)
	}
}

// putAddressedChains enters which discovery chains have virtual IPs.
func (t *tables) putAddressedChains(before, after *mesh.Traffic) {
	for _, chains := range []map[catalog.ServiceName]*mesh.Chain{before.Chains, after.Chains} {
		for name := range chains {
			chain := after.Chains[name]
			t.putAddressed(addressedService{name, true}, chain != nil && len(chain.VirtualIPs) > 0)
		}
	}
}

func (t *tables) encodeTransparent(key transparentKey) *View {
	return t.encode(key.Plan(t.catalog), key.requests, nil)
}

// withTransparent adds the outbound listener of transparent mode to the way to a sidecar's listed upstreams. The sidecar then
// always has the mesh's secrets, so that they are there before an intention gives it its first upstream.
func (t *tables) withTransparent(listed outbound, key transparentKey) outbound {
	if key.Transparent == (sidecar.Transparent{}) || listed.view.Err != nil {
		return listed
	}
	inferred, inMesh := t.transparents.Get(key), !t.authorities.Get(struct{}{}).Plaintext
	if inferred.Err != nil || len(listed.view.Sets[resource.Listener]) == 0 {
		return outbound{inferred, inMesh}
	}
	maps.Copy(listed.view.targets, inferred.targets)
	for kind, set := range inferred.Sets {
		listed.view.Sets[kind] = resource.NewSet(slices.Concat(listed.view.Sets[kind], set))
	}
	return outbound{listed.view, inMesh}
}
