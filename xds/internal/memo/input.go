package memo

// Input is a table of values that are set from outside.
type Input[K comparable, V any] struct {
	graph  *Graph
	rank   int32
	values map[K]V
	// read has a node for each key that some result has read, whether or not it has a value.
	read map[K]*inputNode[K, V]
}

type inputNode[K comparable, V any] struct {
	node
	table *Input[K, V]
	key   K
}

// NewInput declares an input.
func NewInput[K comparable, V any](g *Graph) *Input[K, V] {
	return &Input[K, V]{graph: g, rank: g.declare(), values: map[K]V{}, read: map[K]*inputNode[K, V]{}}
}

// Get returns a key's value, or the zero value if it has none.
func (in *Input[K, V]) Get(key K) V {
	if in.graph.running != nil {
		n := in.read[key]
		if n == nil {
			n = &inputNode[K, V]{table: in, key: key}
			n.owner, n.rank = n, in.rank
			in.read[key] = n
		}
		in.graph.recordRead(&n.node)
	}
	return in.values[key]
}

// Set gives a key a new value. Its readers run again at the next [Graph.Settle].
func (in *Input[K, V]) Set(key K, value V) {
	in.values[key] = value
	in.touch(key)
}

// Delete takes a key's value away.
func (in *Input[K, V]) Delete(key K) {
	delete(in.values, key)
	in.touch(key)
}

func (in *Input[K, V]) touch(key K) {
	if n := in.read[key]; n != nil {
		in.graph.invalidateReaders(&n.node)
	}
}

func (*inputNode[K, V]) refresh() bool { return false }

func (n *inputNode[K, V]) forget() {
	if n.table.read[n.key] == n {
		delete(n.table.read, n.key)
	}
}
