// Package memo recomputes only what a change reaches.
//
// A [Func] is a pure function of one key. While it runs, whatever it reads from an [Input], a [Set]
// or another Func is recorded, so there are no dependency lists to keep by hand. [Graph.Settle]
// runs again those whose reads have changed, and stops wherever a result is the same as before.
// A result is kept only while something watches or reads it.
//
// A Func may read only what was declared before it. Nothing here is safe for concurrent use.
package memo

import "fmt"

// Graph holds the dependencies among the tables that were declared on it. The zero value is ready.
type Graph struct {
	// dirty has one queue for each table, in order of declaration.
	dirty   [][]*node
	running *run
	runs    uint64
}

// run is one computation in progress. Most read what the last one did, in the same order, and then
// change no edge.
type run struct {
	node   *node
	number uint64
	// reads counts the node's reads that this run has made. Those after them are the last run's.
	reads   int
	dropped []*node
}

// node is one key of one table.
type node struct {
	owner          owner
	readers, reads []edge
	// readIn is the number of the last run that read it. A nested run can make another read it twice, which is harmless.
	readIn  uint64
	rank    int32
	watched bool
	dirty   bool
}

// owner is the typed value that a node belongs to: a result of a [Func], or a key of an [Input].
type owner interface {
	// refresh recomputes the node and reports whether its value changed.
	refresh() bool
	// forget is called when nothing needs the node any more.
	forget()
}

func (g *Graph) declare() (rank int32) {
	g.dirty = append(g.dirty, nil)
	return int32(len(g.dirty) - 1) //nolint:gosec // Tables are declared in code.
}

// Settle brings every result up to date with the inputs.
func (g *Graph) Settle() {
	// Going by rank, all that a node reads is final before the node runs, so it runs only once.
	for rank, queue := range g.dirty {
		g.dirty[rank] = nil
		for _, n := range queue {
			if !n.dirty {
				continue
			}
			n.dirty = false
			if n.owner.refresh() {
				g.invalidateReaders(n)
			}
		}
	}
}

func (g *Graph) invalidateReaders(n *node) {
	for _, e := range n.readers {
		if reader := e.node; !reader.dirty {
			reader.dirty = true
			g.dirty[reader.rank] = append(g.dirty[reader.rank], reader)
		}
	}
}

// recordRead notes that the running computation, if there is one, depends on n.
func (g *Graph) recordRead(n *node) {
	r := g.running
	switch {
	case r == nil:
		n.release()
		return
	case n.rank >= r.node.rank:
		panic(fmt.Sprintf("memo: table %d reads table %d, which was not declared before it", r.node.rank, n.rank))
	case n.readIn == r.number:
		return
	case r.reads == len(r.node.reads) || r.node.reads[r.reads].node != n:
		r.dropRest()
		link(r.node, n)
	}
	n.readIn = r.number
	r.reads++
}

func (r *run) dropRest() { r.dropped = append(r.dropped, r.node.unlinkFrom(r.reads)...) }

// record runs compute on behalf of n, and replaces n's reads with those that it makes.
func (g *Graph) record(n *node, compute func()) {
	g.runs++
	outer, r := g.running, &run{node: n, number: g.runs}
	g.running = r
	compute()
	g.running = outer
	r.dropRest()
	for _, read := range r.dropped {
		read.release()
	}
}

// release drops a node that nothing needs, and then whatever only it needed.
func (n *node) release() {
	if n.watched || len(n.readers) > 0 {
		return
	}
	n.owner.forget()
	n.dirty = false
	for _, read := range n.unlinkFrom(0) {
		read.release()
	}
}
