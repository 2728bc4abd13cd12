package memo

// edge is one end of a dependency between two nodes. Edges are kept in slices, since there are too many for maps.
type edge struct {
	node *node
	// opposite is the place of the other end in that node's list.
	opposite int
}

// link records that reader has read another node.
func link(reader, read *node) {
	reader.reads = append(reader.reads, edge{read, len(read.readers)})
	read.readers = append(read.readers, edge{reader, len(reader.reads) - 1})
}

// unlinkFrom removes a node's reads from that index on, and returns the nodes that they led to.
func (n *node) unlinkFrom(place int) (dropped []*node) {
	for i := place; i < len(n.reads); i++ {
		read, gap := n.reads[i].node, n.reads[i].opposite
		last := len(read.readers) - 1
		moved := read.readers[last]
		read.readers[gap], moved.node.reads[moved.opposite].opposite = moved, gap
		read.readers[last], read.readers = edge{}, read.readers[:last]
		dropped = append(dropped, read)
	}
	clear(n.reads[place:])
	n.reads = n.reads[:place]
	return dropped
}
