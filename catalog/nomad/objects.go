package nomad

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/problem"
)

// objectKind is a kind of thing that Nomad gives by its ID, as its endpoint spells it.
type objectKind string

const (
	kindService    objectKind = "service"
	kindAllocation objectKind = "allocation"
	kindNode       objectKind = "node"
	kindJob        objectKind = "job"
)

// ref names one object to read. A service's ID is its name, and a node has no namespace.
type ref struct {
	kind          objectKind
	namespace, id string
	// group is set only for an allocation that an event names, since it may show that no read is needed.
	group groupKey
}

func serviceRef(namespace, name string) ref {
	return ref{kind: kindService, namespace: namespace, id: name}
}

func allocationRef(namespace, id string) ref {
	return ref{kind: kindAllocation, namespace: namespace, id: id}
}

func nodeRef(id string) ref { return ref{kind: kindNode, id: id} }

func jobRef(namespace, id string) ref { return ref{kind: kindJob, namespace: namespace, id: id} }

func (r ref) serviceName() catalog.ServiceName {
	return catalog.ServiceName{Namespace: r.namespace, Name: r.id}
}

// request returns the read of the object, which waits for the change of that index unless it is 0.
func (r ref) request(index uint64) request {
	return request{path: "/v1/" + string(r.kind) + "/" + url.PathEscape(r.id), namespace: r.namespace, index: index}
}

// readSet has the objects to read, each with the index of the change that the answer must include, or 0.
type readSet map[ref]uint64

func (s readSet) add(r ref, index uint64) { s[r] = max(s[r], index) }

// with adds refs that wait for no index, and returns the set.
func (s readSet) with(refs []ref) readSet {
	for _, r := range refs {
		s.add(r, 0)
	}
	return s
}

// only returns a new set of the refs of one kind.
func (s readSet) only(kind objectKind) readSet {
	kept := maps.Clone(s)
	maps.DeleteFunc(kept, func(r ref, _ uint64) bool { return r.kind != kind })
	return kept
}

// readErrors has the error of each object that Nomad would not give while it answered for others.
type readErrors map[ref]error

// some returns at most limit of the objects. A map's random order gives each its turn.
func (e readErrors) some(limit int) []ref { return slices.Collect(maps.Keys(e))[:min(limit, len(e))] }

func (e readErrors) problems() (problems []catalog.Problem) {
	for r, err := range e {
		about := catalog.Subject{Kind: catalog.SubjectKind(r.kind), Name: r.id}
		if r.kind == kindService {
			about = problem.Service(r.serviceName())
		}
		problems = append(problems, problem.Error(about, "", "it cannot be read: "+err.Error(),
			"check the token's rights and Nomad's log; until then its last state, if it had one, stays in use"))
	}
	slices.SortFunc(problems, problem.Compare)
	return problems
}

// readEach returns the answers that Nomad gives, and notes in failed the objects that it refuses. Any failure that is
// not about one object alone fails them all.
func readEach[V any](ctx context.Context, c *client, want readSet, failed readErrors,
	read func(context.Context, *client, request) (V, error),
) (map[ref]V, error) {
	type answer struct {
		value   V
		refusal error
	}
	refs := slices.Collect(maps.Keys(want))
	answers, err := remote.ReadAll(ctx, parallelReads, refs, func(ctx context.Context, r ref) (answer, error) {
		value, err := read(ctx, c, r.request(want[r]))
		if status := remote.StatusOf(err); status != 0 && status != http.StatusTooManyRequests {
			// A lost leader and a revoked token give the same codes, but for everything.
			return answer{refusal: err}, c.probe(ctx)
		}
		return answer{value: value}, err
	})
	values := make(map[ref]V, len(answers))
	for i, a := range answers {
		if a.refusal != nil {
			failed[refs[i]] = a.refusal
		} else {
			values[refs[i]] = a.value
			delete(failed, refs[i])
		}
	}
	return values, err
}
