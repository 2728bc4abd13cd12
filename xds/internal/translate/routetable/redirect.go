package routetable

import (
	"strconv"
	"strings"

	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// redirectKeys name what the filters pass on about one redirect by regular expression: a header
// with the URL, and then metadata.
type redirectKeys struct{ header, path, url, matched, location string }

func keysOfRedirect(i int) redirectKeys {
	n := strconv.Itoa(i)
	return redirectKeys{header: urlHeader + n, path: "path" + n, url: "url" + n, matched: "matched" + n, location: "redirect" + n}
}

func (t Table) urlsIntoHeaders(redirects []routing.RedirectRegex) *mutationv3.HeaderMutationPerRoute {
	scheme := "http"
	if t.TLS {
		scheme = "https"
	}
	urls := map[string]string{}
	for i, redirect := range redirects {
		keys, host, target := keysOfRedirect(i), envoyconf.Facts[routing.RequestHost], envoyconf.Facts[routing.RequestTarget]
		if redirect.Changes.Host != "" {
			host = envoyconf.Format(routing.Text(redirect.Changes.Host))
		}
		if editsPath(redirect.Changes) {
			target = fromMetadata(keys.path) + fromMetadata(queryKey)
		}
		urls[keys.header] = scheme + "://" + host + target
	}
	return intoHeaders(urls)
}

func urlRewrites(redirects []routing.RedirectRegex) *tometadatav3.Config {
	config := &tometadatav3.Config{}
	for i, redirect := range redirects {
		keys := keysOfRedirect(i)
		config.RequestRules = append(config.RequestRules,
			rewriteIntoMetadata(keys.header, keys.location, redirect.Rewrite()),
			// This one is short, so it tells a location that is too long from no redirect.
			rewriteIntoMetadata(keys.header, keys.matched, routing.Rewrite{Regex: "^" + routing.SearchPattern(redirect.Regex) + "$", Substitution: "yes"}),
			&tometadatav3.Config_Rule{
				Header: keys.header, Remove: true, OnHeaderPresent: &tometadatav3.Config_KeyValuePair{MetadataNamespace: metadataNamespace, Key: keys.url},
			})
	}
	return config
}

func redirectSettings(redirects []routing.RedirectRegex, prefixes []routing.PrefixLocation) *luav3.LuaPerRoute {
	list := &structpb.ListValue{}
	for i, redirect := range redirects {
		keys := keysOfRedirect(i)
		fields := scriptFields{
			"url":      structpb.NewStringValue(keys.url),
			"matched":  structpb.NewStringValue(keys.matched),
			"location": structpb.NewStringValue(keys.location),
			"get":      structpb.NewStringValue(strconv.Itoa(int(redirect.Status.Get))),
			"other":    structpb.NewStringValue(strconv.Itoa(int(redirect.Status.Other))),
		}
		if editsPath(redirect.Changes) {
			fields["path"] = structpb.NewStringValue(keys.path)
		}
		list.Values = append(list.Values, structpb.NewStructValue(&structpb.Struct{Fields: fields}))
	}
	fields := scriptFields{"redirects": structpb.NewListValue(list)}
	if len(prefixes) > 0 {
		fields["location_prefix"] = structpb.NewStringValue(strings.TrimSuffix(prefixes[0].Prefix, "/"))
	}
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: fields}}
}
