package filters

import (
	"regexp"
	"slices"
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// A look-alike of a header has other punctuation between the same words, as Remote_User has for
// Remote-User. CGI, WSGI, Rack and PHP give both one name, so a client could pass one off as the other.

const (
	lookalikeFilter = "lookalikes"
	// ClientCertHeader is where Envoy names the client of a mutual TLS connection.
	ClientCertHeader = "x-forwarded-client-cert"
)

// AlwaysTrusted are the headers whose look-alikes a gateway removes from every request.
var AlwaysTrusted = slices.Concat(routing.ForwardedHeaders, []string{ClientCertHeader, "x-envoy-external-address"})

func init() {
	// With no name, it is the first of the first stage.
	install(routing.AddressStage, "", disabled(lookalikeFilter, &mutationv3.HeaderMutation{}))
}

var punctuation = regexp.MustCompile(`[^a-z0-9]`)

// RemovingLookalikes is the mutation that removes the look-alikes of some headers, whose names are in lower case.
// It is nil if there can be none.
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

// lookalikePatterns returns one pattern for each place at which a look-alike can first differ.
func lookalikePatterns(name string) (patterns []string) {
	if strings.HasPrefix(name, ":") {
		return nil
	}
	for _, at := range punctuation.FindAllStringIndex(name, -1) {
		before, mark, after := name[:at[0]], name[at[0]:at[1]], name[at[1]:]
		otherMark, anyMark := `[^`+noMark+`\`+mark+`]`, `[^`+noMark+`]`
		patterns = append(patterns, regexp.QuoteMeta(before)+otherMark+punctuation.ReplaceAllLiteralString(after, anyMark))
	}
	return patterns
}

// lookalikeSettings returns the filter's settings for some headers, or nil if there is nothing for it to do.
func lookalikeSettings(headers []string) *mutationv3.HeaderMutationPerRoute {
	var names []string
	for _, header := range headers {
		if name := strings.ToLower(header); !slices.Contains(AlwaysTrusted, name) {
			names = append(names, name)
		}
	}
	removal := RemovingLookalikes(names)
	if removal == nil {
		return nil
	}
	return &mutationv3.HeaderMutationPerRoute{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{removal}}}
}

// RemoveLookalikesOnHost has the look-alikes of some headers removed on all routes of a virtual host.
func RemoveLookalikesOnHost(host *routev3.VirtualHost, headers []string) {
	if settings := lookalikeSettings(headers); settings != nil {
		host.TypedPerFilterConfig = map[string]*anypb.Any{lookalikeFilter: envoyconf.MustPack(settings)}
	}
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
