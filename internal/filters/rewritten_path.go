package filters

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// Envoy rewrites a path only as it forwards the request. For the scripts that are to see the new path
// before that, one filter copies the path to a header, and the next rewrites it into metadata.
const (
	pathFilter        = "path"
	pathRewriteFilter = "path_rewrite"
	pathHeader        = "x-muster-path"
	// queryKey is where the request's query is left beside the paths. The scripts name it too.
	queryKey = "query"
	// maxMetadata is the length from which Envoy leaves a value out of the metadata.
	maxMetadata = 8 << 10
)

func init() {
	// With no name, they are the first of their stage.
	install(routing.RedirectStage, "", disabled(pathFilter, &mutationv3.HeaderMutation{}), disabled(pathRewriteFilter, &tometadatav3.Config{}))
}

func editsPath(changes routing.Changes) bool { return changes.Path != routing.PathEdit{} }

// rewriteInto asks for the result of an edit of the path to be put in the metadata, under a key.
func (r *route) rewriteInto(key string, edit routing.PathEdit) {
	r.rewrites = append(r.rewrites, rewriteIntoMetadata(pathHeader, key, edit.AsRewrite()))
}

// enableRewrites turns on the two filters, if any step has asked for a rewrite.
func (r *route) enableRewrites() {
	rules := r.rewrites
	if len(rules) == 0 {
		return
	}
	slices.SortFunc(rules, func(a, b *tometadatav3.Config_Rule) int {
		return strings.Compare(a.GetOnHeaderPresent().GetKey(), b.GetOnHeaderPresent().GetKey())
	})
	// A header's last rule removes it.
	rules[len(rules)-1].Remove = true
	rules = append(rules, rewriteIntoMetadata(":path", queryKey, routing.Rewrite{Regex: "^[^?]*"}))
	r.enable(pathFilter, intoHeaders(map[string]string{pathHeader: envoyconf.Facts[routing.RequestPath]}))
	r.enable(pathRewriteFilter, &tometadatav3.Config{RequestRules: rules})
}

// rewriteIntoMetadata is the rule that puts a rewritten header in the metadata. Its filter has RE2, which Lua lacks.
func rewriteIntoMetadata(header, key string, rewrite routing.Rewrite) *tometadatav3.Config_Rule {
	return &tometadatav3.Config_Rule{Header: header, OnHeaderPresent: &tometadatav3.Config_KeyValuePair{
		MetadataNamespace: metadataNamespace, Key: key, RegexValueRewrite: envoyconf.Substitution(rewrite),
	}}
}

// intoHeaders sets request headers to values in Envoy's format language.
func intoHeaders(formats map[string]string) *mutationv3.HeaderMutationPerRoute {
	mutations := &mutationv3.Mutations{}
	for _, name := range slices.Sorted(maps.Keys(formats)) {
		set := envoyconf.Adding(name, formats[name], corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
		mutations.RequestMutations = append(mutations.RequestMutations, set)
	}
	return &mutationv3.HeaderMutationPerRoute{Mutations: mutations}
}

// fromMetadata returns the format string of a value in the metadata.
func fromMetadata(key string) string {
	return "%DYNAMIC_METADATA(" + metadataNamespace + ":" + key + ")%"
}

// urlTooLong is the answer of a script that finds a value missing from the metadata.
func urlTooLong(step string) routing.Prediction {
	return routing.Prediction{Status: http.StatusRequestURITooLong, Reason: "its URL is too long for " + step}
}
