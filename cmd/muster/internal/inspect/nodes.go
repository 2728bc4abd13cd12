package inspect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

const (
	consulSource = "consul"
	nomadSource  = "nomad"
)

// Nodes are the nodes of every source at one moment.
type Nodes []sourceNodes

type sourceNodes struct {
	source string
	byName map[string]catalog.Node
}

// Nodes returns the nodes of each source, in the precedence of their meta. Nomad comes before Consul here, since
// the keys are Nomad's own.
func (in *Inspector) Nodes() (all Nodes) {
	for _, source := range in.watcher.Sources() {
		byName := map[string]catalog.Node{}
		for _, node := range slices.Backward(in.catalog.Nodes(source.Name)) {
			byName[node.Name] = node
		}
		all = append(all, sourceNodes{source.Name, byName})
	}
	rank := map[string]int{nomadSource: 1, consulSource: 2}
	slices.SortStableFunc(all, func(a, b sourceNodes) int { return cmp.Compare(rank[a.source], rank[b.source]) })
	return all
}

// Names returns the names of all nodes, sorted.
func (all Nodes) Names() (names []string) {
	for _, s := range all {
		names = slices.AppendSeq(names, maps.Keys(s.byName))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Meta returns a node's meta, with an entry for every source. That of a source which lacks the node has nil values.
func (all Nodes) Meta(name string) (layers []bootstrap.NodeMeta) {
	for _, s := range all {
		node, known := s.byName[name]
		if known && node.Meta == nil {
			node.Meta = map[string]string{}
		}
		layers = append(layers, bootstrap.NodeMeta{Source: s.source, Node: name, Values: node.Meta})
	}
	return layers
}

// Datacenter returns a node's datacenter, or "" if no source knows it.
func (all Nodes) Datacenter(name string) (datacenter string) {
	for _, s := range all {
		datacenter = cmp.Or(datacenter, s.byName[name].Datacenter)
	}
	return datacenter
}
