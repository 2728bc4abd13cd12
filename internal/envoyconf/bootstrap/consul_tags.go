package bootstrap

import (
	"slices"
	"strings"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
)

const statsNamesKey = "muster_stats_names"

// namePart is one part of the name that Consul gives a cluster or a listener.
type namePart struct {
	// tag has the part as its value.
	tag string
	// end is the pattern of the separator after it.
	end      string
	optional bool
}

// consulClusterName is [HASH~][SUBSET.]SERVICE.NAMESPACE.DATACENTER.internal.DOMAIN., before the word consul.
var consulClusterName = []namePart{
	{"custom_hash", `~`, true}, {"service_subset", `\.`, true}, {"service", `\.`, false}, {"namespace", `\.`, false},
	{"datacenter", `\.`, false}, {"routing_type", `\.`, false}, {"trust_domain", `\.`, false},
}

var consulListenerName = []namePart{{"service", `\.`, false}, {"namespace", `\.`, false}, {"partition", `\.`, false}, {"datacenter", `\.`, false}}

// capturing returns the pattern of a name, with a group around its parts from first to last.
func capturing(parts []namePart, first, last int) string {
	var pattern strings.Builder
	for i, part := range parts {
		text := `[^.~]+`
		if i == last {
			text += ")"
		}
		if i == first && first == last {
			text = "(" + text
		}
		text += part.end
		if part.optional {
			text = "(?:" + text + ")?"
		}
		// A group of several parts is there even if its first part is not.
		if i == first && first != last {
			text = "(" + text
		}
		pattern.WriteString(text)
	}
	return pattern.String()
}

// consulTags returns the tags that Consul's own bootstrap takes from the names of statistics. In each expression, Envoy cuts the
// outer group from the name, and the inner one is the value.
func consulTags() (tags []*metricsv3.TagSpecifier) {
	add := func(name, regex string) {
		tags = append(tags, &metricsv3.TagSpecifier{TagName: name, TagValue: &metricsv3.TagSpecifier_Regex{Regex: regex}})
	}
	addForCluster := func(name string, first, last int) {
		pattern := "(" + capturing(consulClusterName, first, last) + `consul\.)`
		add("consul.destination."+name, `^cluster\.(?:passthrough~)?`+pattern)
		// Consul still has these older names too.
		add("consul."+name, `^cluster\.`+pattern)
	}
	for i, part := range consulClusterName {
		addForCluster(part.tag, i, i)
	}
	addForCluster("target", 0, slices.IndexFunc(consulClusterName, func(p namePart) bool { return p.tag == "datacenter" }))
	addForCluster("full_target", 0, len(consulClusterName)-1)
	for i, part := range consulListenerName {
		add("consul.upstream."+part.tag, `^(?:tcp|http)\.upstream\.(`+capturing(consulListenerName, i, i)+`)`)
	}
	return tags
}
