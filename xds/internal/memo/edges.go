package memo

// edge is one end of a dependency. There are many, so they stand in lists and not in maps.
type edge struct {
	node *node
	// twin is the place of the other end in that node's list.
	twin int
}

func link(reader, read *node) {
	reader.reads = append(reader.reads, edge{read, len(read.readers)})
	read.readers = append(read.readers, edge{reader, len(reader.reads) - 1})
}

// unlinkFrom takes away a node's reads from that place on, and returns what they led to.
func (n *node) unlinkFrom(place int) (dropped []*node) {
	for i := place; i < len(n.reads); i++ {
		read, gap := n.reads[i].node, n.reads[i].twin
		last := len(read.readers) - 1
		moved := read.readers[last]
		read.readers[gap], moved.node.reads[moved.twin].twin = moved, gap
		read.readers[last], read.readers = edge{}, read.readers[:last]
		dropped = append(dropped, read)
	}
	clear(n.reads[place:])
	n.reads = n.reads[:place]
	return dropped
}
