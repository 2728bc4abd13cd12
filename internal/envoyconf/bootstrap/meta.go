package bootstrap

import (
	"fmt"
	"maps"
	"strings"

	"github.com/muster/muster/catalog"
)

// The keys of node meta that say how to launch a proxy. They are Nomad's.
const (
	SidecarImageKey = "connect.sidecar_image"
	GatewayImageKey = "connect.gateway_image"
	ConcurrencyKey  = "connect.proxy_concurrency"
	LogLevelKey     = "connect.log_level"
)

// NodeMeta is what one source knows of a proxy's node.
type NodeMeta struct {
	// Source is the source's name. Its kind is the part before any colon.
	Source string
	Node   string
	// Values is nil if the source has no such node.
	Values map[string]string
}

func (n NodeMeta) kind() string {
	kind, _, _ := strings.Cut(n.Source, ":")
	return kind
}

// layer is one place where node meta may be set. Earlier layers take precedence.
type layer struct {
	values map[string]string
	place  string
}

// separators folds the three separators of a key into one, since Consul allows no dot in a key.
var separators = strings.NewReplacer(".", "_", "-", "_")

func sameKey(a, b string) bool {
	return len(a) == len(b) && separators.Replace(a) == separators.Replace(b)
}

func hasKey(meta map[string]string, key string) bool {
	for candidate := range meta {
		if sameKey(candidate, key) {
			return true
		}
	}
	return false
}

// overlay merges two sets of meta. A key of over replaces that of under in any spelling.
func overlay(under, over map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, under)
	maps.DeleteFunc(both, func(key, _ string) bool { return hasKey(over, key) })
	maps.Copy(both, over)
	return both
}

// findMeta returns a key's value and the spelling under which it is set, or "" for both. It prefers the exact spelling.
func findMeta(meta map[string]string, key string) (spelling, value string) {
	for candidate, text := range meta {
		if !sameKey(candidate, key) || isUnset(key, text) {
			continue
		}
		if spelling == "" || candidate == key || spelling != key && candidate > spelling {
			spelling, value = candidate, strings.TrimSpace(text)
		}
	}
	return spelling, value
}

// isUnset reports whether a value is blank, or is the ${meta.KEY} that Nomad leaves on a node that lacks the key.
func isUnset(key, value string) bool {
	value = strings.TrimSpace(value)
	return value == "" || sameKey(value, "${meta."+key+"}")
}

func nodeLayers(nodes []NodeMeta) (layers []layer) {
	for _, node := range nodes {
		layers = append(layers, layer{node.Values, fmt.Sprintf("the meta of node %q in %s", node.Node, node.Source)})
	}
	return layers
}

// Problems lists the values that [New] would refuse, those that another source overrides included.
func (c Catalog) Problems() (problems []catalog.Problem) {
	r := &resolver{layers: nodeLayers(c.Nodes)}
	for _, node := range c.Nodes {
		for _, key := range []string{SidecarImageKey, GatewayImageKey, ConcurrencyKey, LogLevelKey} {
			spelling, value := findMeta(node.Values, key)
			if value == "" {
				continue
			}
			if err := r.checkMeta(key, value); err != nil {
				problems = append(problems, catalog.Problem{
					Subject: "node " + node.Node,
					Source:  node.Source,
					Cause:   fmt.Sprintf("meta %s: %v", spelling, err),
					Fix:     "correct or remove the key; a proxy that takes the setting from it cannot start",
				})
			}
		}
	}
	return problems
}

// checkMeta says why a value is not valid for a key of node meta, if it is not.
func (r *resolver) checkMeta(key, value string) (err error) {
	switch key {
	case ConcurrencyKey:
		_, err = parseConcurrency(value)
	case LogLevelKey:
		_, err = parseLogLevel(value)
	default:
		_, err = r.image(value)
	}
	return err
}
