package bootstrap

import (
	"fmt"
	"maps"
	"strings"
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
	maps.Copy(both, over)
	for key, value := range under {
		if !hasKey(over, key) {
			both[key] = value
		}
	}
	return both
}

// find returns a key's value and the spelling under which it is set, or "" for both. It prefers the exact spelling.
func (l layer) find(key string) (spelling, value string) {
	for candidate, text := range l.values {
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
