package routetable

import (
	"regexp"
	"slices"
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// A look-alike of a header has other punctuation between the same words, as Remote_User has for
// Remote-User. CGI, WSGI, Rack and PHP give both one name, so a client could pass one off as the other.

const ClientCertHeader = "x-forwarded-client-cert"

// VouchedByGateways are the headers whose look-alikes a gateway removes from every request.
var VouchedByGateways = slices.Concat(routing.ForwardedHeaders, []string{ClientCertHeader, "x-envoy-external-address"})

var punctuation = regexp.MustCompile(`[^a-z0-9]`)

// RemovingLookalikes removes the look-alikes of some headers, which are in lower case. It is nil if there can be none.
func RemovingLookalikes(names []string) *mutationrulesv3.HeaderMutation {
	spellings := map[string][]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		plain := punctuation.ReplaceAllString(name, "-")
		spellings[plain] = append(spellings[plain], name)
	}
	var patterns []string
	for _, named := range spellings {
		// Where two spellings are named, both are meant.
		if len(named) == 1 {
			patterns = append(patterns, lookalikePatterns(named[0])...)
		}
	}
	if len(patterns) == 0 {
		return nil
	}
	slices.Sort(patterns)
	return &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_RemoveOnMatch_{
		RemoveOnMatch: &mutationrulesv3.HeaderMutation_RemoveOnMatch{KeyMatcher: envoyconf.Matching(strings.Join(slices.Compact(patterns), "|"))},
	}}
}

// noMark is what cannot stand between the words of a header's name, which is ASCII. A class with the
// rest of Unicode would take a pattern past the size that Envoy 1.37 allows by default.
const noMark = `a-z0-9[:^ascii:]`

// lookalikePatterns has one pattern for each place at which a look-alike can first differ.
func lookalikePatterns(name string) (patterns []string) {
	if strings.HasPrefix(name, ":") {
		return nil
	}
	for _, at := range punctuation.FindAllStringIndex(name, -1) {
		before, mark, after := name[:at[0]], name[at[0]:at[1]], name[at[1]:]
		patterns = append(patterns, regexp.QuoteMeta(before)+`[^`+noMark+`\`+mark+`]`+punctuation.ReplaceAllLiteralString(after, `[^`+noMark+`]`))
	}
	return patterns
}

// lookalikeSettings turns on the filter that removes the look-alikes of some headers. It is nil if there is no need.
func lookalikeSettings(names []string) *mutationv3.HeaderMutationPerRoute {
	removal := RemovingLookalikes(slices.DeleteFunc(names, func(name string) bool { return slices.Contains(VouchedByGateways, name) }))
	if removal == nil {
		return nil
	}
	return &mutationv3.HeaderMutationPerRoute{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{removal}}}
}

// TestedHeaders lists the headers that a match is about.
func TestedHeaders(match routing.Match) (names []string) {
	for _, c := range match {
		if c.Subject == routing.Header {
			names = append(names, c.Key)
		}
	}
	return names
}

// vouchedHeaders lists the request headers that some steps set, remove or count by.
func vouchedHeaders(steps []routing.Step) (names []string) {
	for _, step := range steps {
		switch s := step.(type) {
		case routing.SetHeader:
			if !s.OnResponse {
				names = append(names, s.Name)
			}
		case routing.BasicAuth:
			names = append(names, s.UserHeader)
		case routing.ForwardAuth:
			names = append(names, s.ResponseHeaders...)
		case routing.RateLimit:
			names = append(names, s.PerHeader)
		}
	}
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	return names
}
