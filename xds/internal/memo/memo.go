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
	running *node
}

// node is one key of one table.
type node struct {
	owner   owner
	rank    int
	readers map[*node]struct{}
	reads   []*node
	watched bool
	dirty   bool
}

type owner interface {
	// refresh recomputes the node and reports whether its value changed.
	refresh() bool
	// forget is called when nothing needs the node any more.
	forget()
}

func (g *Graph) declare() (rank int) {
	g.dirty = append(g.dirty, nil)
	return len(g.dirty) - 1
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
			if n.dirty = false; n.owner.refresh() {
				g.invalidateReaders(n)
			}
		}
	}
}

func (g *Graph) invalidateReaders(n *node) {
	for reader := range n.readers {
		if !reader.dirty {
			reader.dirty = true
			g.dirty[reader.rank] = append(g.dirty[reader.rank], reader)
		}
	}
}

func (g *Graph) recordRead(n *node) {
	reader := g.running
	if reader == nil {
		n.release()
		return
	}
	if n.rank >= reader.rank {
		panic(fmt.Sprintf("memo: table %d reads table %d, which was not declared before it", reader.rank, n.rank))
	}
	if n.readers == nil {
		n.readers = map[*node]struct{}{}
	}
	if _, known := n.readers[reader]; !known {
		n.readers[reader] = struct{}{}
		reader.reads = append(reader.reads, n)
	}
}

// record runs compute on behalf of n, and replaces n's reads with those that it makes.
func (g *Graph) record(n *node, compute func()) {
	previous := n.reads
	n.reads = make([]*node, 0, len(previous))
	for _, read := range previous {
		delete(read.readers, n)
	}
	outer := g.running
	g.running = n
	compute()
	g.running = outer
	for _, read := range previous {
		read.release()
	}
}

// release drops a node that nothing needs, and then whatever only it needed.
func (n *node) release() {
	if n.watched || len(n.readers) > 0 {
		return
	}
	n.owner.forget()
	reads := n.reads
	n.reads, n.dirty = nil, false
	for _, read := range reads {
		delete(read.readers, n)
		read.release()
	}
}
