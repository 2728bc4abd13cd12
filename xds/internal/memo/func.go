package memo

// Func is a table of results, each computed from its key and from what it reads.
type Func[K comparable, V any] struct {
	graph   *Graph
	rank    int32
	compute func(K) V
	equal   func(a, b V) bool
	results map[K]*result[K, V]
}

type result[K comparable, V any] struct {
	node
	table   *Func[K, V]
	key     K
	value   V
	changed func(V)
}

// NewFunc declares a function. Where equal holds for an old and a new result, the old one stays.
func NewFunc[K comparable, V any](g *Graph, compute func(K) V, equal func(a, b V) bool) *Func[K, V] {
	return &Func[K, V]{graph: g, rank: g.declare(), compute: compute, equal: equal, results: map[K]*result[K, V]{}}
}

// Get returns the result for a key.
func (f *Func[K, V]) Get(key K) V {
	r := f.result(key)
	f.graph.recordRead(&r.node)
	return r.value
}

// Watch returns the result for a key and keeps it up to date, calling changed from
// [Graph.Settle]. A key has at most one watcher.
func (f *Func[K, V]) Watch(key K, changed func(V)) V {
	r := f.result(key)
	r.watched, r.changed = true, changed
	return r.value
}

// Unwatch ends a Watch.
func (f *Func[K, V]) Unwatch(key K) {
	if r := f.results[key]; r != nil {
		r.watched, r.changed = false, nil
		r.release()
	}
}

// Len is the number of results that are being kept.
func (f *Func[K, V]) Len() int { return len(f.results) }

func (f *Func[K, V]) result(key K) *result[K, V] {
	r := f.results[key]
	if r == nil {
		r = &result[K, V]{table: f, key: key}
		r.owner, r.rank = r, f.rank
		r.value = r.compute()
		f.results[key] = r
	}
	return r
}

func (r *result[K, V]) compute() (value V) {
	r.table.graph.record(&r.node, func() { value = r.table.compute(r.key) })
	return value
}

func (r *result[K, V]) refresh() bool {
	value := r.compute()
	if r.table.equal(r.value, value) {
		return false
	}
	r.value = value
	if r.changed != nil {
		r.changed(value)
	}
	return true
}

func (r *result[K, V]) forget() {
	if r.table.results[r.key] == r {
		delete(r.table.results, r.key)
	}
}
