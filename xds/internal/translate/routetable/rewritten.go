package routetable

import (
	"cmp"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// Envoy rewrites a path only as it forwards the request. For the steps that are to see the new path
// before that, one filter copies the path to a header, and the next rewrites it into metadata.

// The keys of that metadata, which the scripts know too. Envoy leaves out a value of 8 KiB or more.
const (
	authPathKey = "auth_path"
	queryKey    = "query"
)

// seenPathEdits are the edits that steps are to see, by the keys of their results.
func seenPathEdits(steps []routing.Step) map[string]routing.PathEdit {
	edits := map[string]routing.PathEdit{}
	add := func(key string, changes routing.Changes) {
		if editsPath(changes) {
			edits[key] = changes.Path
		}
	}
	for i, redirect := range routing.StepsOf[routing.RedirectRegex](steps) {
		add(keysOfRedirect(i).path, redirect.Changes)
	}
	for _, auth := range routing.StepsOf[routing.ForwardAuth](steps) {
		add(authPathKey, auth.Changes)
	}
	return edits
}

func editsPath(changes routing.Changes) bool { return changes.Path != routing.PathEdit{} }

func pathRewrites(edits map[string]routing.PathEdit) *tometadatav3.Config {
	config := &tometadatav3.Config{}
	for _, key := range translate.SortedKeys(edits) {
		config.RequestRules = append(config.RequestRules, rewriteIntoMetadata(pathHeader, key, asRewrite(edits[key])))
	}
	// A header's last rule removes it.
	config.RequestRules[len(edits)-1].Remove = true
	config.RequestRules = append(config.RequestRules, rewriteIntoMetadata(":path", queryKey, routing.Rewrite{Regex: "^[^?]*"}))
	return config
}

func asRewrite(edit routing.PathEdit) routing.Rewrite {
	switch {
	case edit.Rewrite.Regex != "":
		return edit.Rewrite
	case edit.Whole:
		return routing.Rewrite{Regex: "^.+", Substitution: cmp.Or(edit.Prefix, "/")}
	}
	return replacingPrefix(edit.Cut, edit.Prefix)
}

// rewriteIntoMetadata borrows a filter that has RE2, which Lua lacks.
func rewriteIntoMetadata(header, key string, rewrite routing.Rewrite) *tometadatav3.Config_Rule {
	return &tometadatav3.Config_Rule{Header: header, OnHeaderPresent: &tometadatav3.Config_KeyValuePair{
		MetadataNamespace: metadataNamespace, Key: key, RegexValueRewrite: envoyconf.Substitution(rewrite),
	}}
}

// intoHeaders sets request headers to values in Envoy's format language.
func intoHeaders(formats map[string]string) *mutationv3.HeaderMutationPerRoute {
	mutations := &mutationv3.Mutations{}
	for _, name := range translate.SortedKeys(formats) {
		mutations.RequestMutations = append(mutations.RequestMutations, &mutationrulesv3.HeaderMutation{
			Action: &mutationrulesv3.HeaderMutation_Append{Append: envoyconf.Overwriting(name, formats[name])},
		})
	}
	return &mutationv3.HeaderMutationPerRoute{Mutations: mutations}
}

func fromMetadata(key string) string {
	return "%DYNAMIC_METADATA(" + metadataNamespace + ":" + key + ")%"
}
