package nomad

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/problem"
)

// readErrors has the error of each thing that Nomad would not give while it answered for others.
type readErrors struct {
	services    map[catalog.ServiceName]error
	allocations map[allocationRef]error
	nodes       map[string]error
}

func newReadErrors() readErrors {
	return readErrors{services: map[catalog.ServiceName]error{}, allocations: map[allocationRef]error{}, nodes: map[string]error{}}
}

func (r readErrors) count() int { return len(r.services) + len(r.allocations) + len(r.nodes) }

// retries returns reads for at most limit of each kind.
func (r readErrors) retries(limit int) pendingReads {
	l := newPendingReads()
	for _, name := range someKeys(r.services, limit) {
		l.services.add(name, 0)
	}
	for _, ref := range someKeys(r.allocations, limit) {
		l.allocations.add(allocationRead{allocationRef: ref}, 0)
	}
	for _, id := range someKeys(r.nodes, limit) {
		l.nodes.add(id, 0)
	}
	return l
}

// someKeys returns at most limit keys. A map's random order gives every key its turn.
func someKeys[K comparable](refused map[K]error, limit int) []K {
	return slices.Collect(maps.Keys(refused))[:min(limit, len(refused))]
}

func (r readErrors) problems() (problems []catalog.Problem) {
	add := func(about catalog.Subject, err error) {
		problems = append(problems, problem.Error(about, "", "it cannot be read: "+err.Error(),
			"check the token's rights and Nomad's log; until then its last state, if it had one, stays in use"))
	}
	for name, err := range r.services {
		add(problem.Service(name), err)
	}
	for ref, err := range r.allocations {
		add(catalog.Subject{Kind: "allocation", Name: ref.id}, err)
	}
	for id, err := range r.nodes {
		add(catalog.Subject{Kind: "node", Name: id}, err)
	}
	slices.SortFunc(problems, problem.Compare)
	return problems
}

// readEach returns the answers that Nomad gives, and notes the rest as refused. Any failure that is
// not about one key alone fails them all.
func readEach[K comparable, V any](ctx context.Context, c *client, want readSet[K], refused map[K]error,
	read func(ctx context.Context, key K, index uint64) (V, error),
) (map[K]V, error) {
	type answer struct {
		value   V
		refusal error
	}
	keys := slices.Collect(maps.Keys(want))
	answers, err := remote.ReadAll(ctx, parallelReads, keys, func(ctx context.Context, key K) (answer, error) {
		value, err := read(ctx, key, want[key])
		if status := remote.StatusOf(err); status != 0 && status != http.StatusTooManyRequests {
			// A lost leader and a revoked token give the same codes, but for everything.
			return answer{refusal: err}, c.probe(ctx)
		}
		return answer{value: value}, err
	})
	values := make(map[K]V, len(answers))
	for i, a := range answers {
		if a.refusal != nil {
			refused[keys[i]] = a.refusal
		} else {
			values[keys[i]] = a.value
			delete(refused, keys[i])
		}
	}
	return values, err
}
