package cache

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/memo"
)

// trafficInputs has the traffic rules key by key, so that an edit reaches only the readers of what it changes.
type trafficInputs struct {
	current   *mesh.Traffic
	chains    *memo.Input[catalog.ServiceName, *mesh.Chain]
	failovers *memo.Input[mesh.Target, []mesh.Target]
	ingresses *memo.Input[string, *mesh.Ingress]
}

func newTrafficInputs(g *memo.Graph) *trafficInputs {
	return &trafficInputs{
		current:   &mesh.Traffic{},
		chains:    memo.NewInput[catalog.ServiceName, *mesh.Chain](g),
		failovers: memo.NewInput[mesh.Target, []mesh.Target](g),
		ingresses: memo.NewInput[string, *mesh.Ingress](g),
	}
}

func (t *trafficInputs) put(next *mesh.Traffic) {
	next = cmp.Or(next, &mesh.Traffic{})
	if next == t.current {
		return
	}
	putChanged(t.chains, t.current.Chains, next.Chains, deepEqual)
	putChanged(t.failovers, t.current.Failovers, next.Failovers, slices.Equal)
	putChanged(t.ingresses, t.current.Ingresses, next.Ingresses, deepEqual)
	t.current = next
}

// putChanged enters the differences between two maps into an input.
func putChanged[K comparable, V any](input *memo.Input[K, V], before, after map[K]V, same func(a, b V) bool) {
	for key := range before {
		if _, kept := after[key]; !kept {
			input.Delete(key)
		}
	}
	for key, value := range after {
		if !same(before[key], value) {
			input.Set(key, value)
		}
	}
}
