package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/preview"
	"github.com/muster/muster/internal/problem"
)

// launchProblems lists the node meta and the bootstrap keys that would keep a proxy from starting.
func (in *Inspector) launchProblems() (problems []catalog.Problem) {
	nodes := in.Nodes()
	for _, name := range nodes.Names() {
		problems = append(problems, bootstrap.Catalog{Nodes: nodes.Meta(name)}.Problems()...)
	}
	for sidecar := range in.sidecars() {
		if sidecar.BootstrapKeys == nil {
			continue
		}
		if err := bootstrap.CheckKeys(*sidecar.BootstrapKeys); err != nil {
			problems = append(problems, problem.Error(sidecarSubject(sidecar), sidecar.Source, err.Error(),
				"correct the key in the proxy's config; until then its bootstrap cannot be written"))
		}
	}
	return problems
}

func sidecarSubject(sidecar *merged.Sidecar) catalog.Subject {
	return problem.Proxy(sidecar.Service, sidecar.ProxyID, sidecar.Node)
}

// LaunchNotes lists the sidecars with bootstrap keys that apply only under --allow-envoy-json. It never returns nil.
func (in *Inspector) LaunchNotes() []catalog.Problem {
	notes := []catalog.Problem{}
	for sidecar := range in.sidecars() {
		if sidecar.BootstrapKeys == nil {
			continue
		}
		options := bootstrap.Options{
			Identity: catalog.ProxyIdentity{ID: "any"}, Servers: []string{"unix://any"}, HostIP: preview.HostIP,
			Catalog: bootstrap.Catalog{Keys: sidecar.BootstrapKeys},
		}
		// Keys that give no bootstrap at all are a problem already.
		if plan, err := bootstrap.New(options); err == nil && len(plan.Skipped) > 0 {
			notes = append(notes, problem.Warning(sidecarSubject(sidecar), sidecar.Source,
				"these keys are left out of its bootstrap by default: "+strings.Join(plan.Skipped, ", "),
				"give muster run or muster bootstrap --allow-envoy-json, or remove them"))
		}
	}
	return notes
}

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
	return lists.SortedSet(names)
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
