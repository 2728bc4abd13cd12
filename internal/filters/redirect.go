package filters

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// A redirect by regular expression takes three filters, since Lua has no RE2: one copies the URL to a
// header, the next rewrites that into metadata, and a script answers if the two differ.
const (
	urlFilter        = "url"
	urlRewriteFilter = "url_rewrite"
	redirectFilter   = "redirect"
)

func init() {
	// The key is package routespec's "redirect", which makes a route's own answer if it has no regex.
	register(routing.Kind[routing.RedirectRegex]{
		Name: "a redirect by regular expression", Stage: routing.RedirectStage, Role: routing.Edit, Predict: predictRedirect,
		Regexes:  func(s routing.RedirectRegex) []string { return []string{s.Regex, s.Changes.Path.Rewrite.Regex} },
		Describe: func(s routing.RedirectRegex) string { return fmt.Sprintf("redirect a URL that matches %q", s.Regex) },
	}, configureRedirects,
		disabled(urlFilter, &mutationv3.HeaderMutation{}), disabled(urlRewriteFilter, &tometadatav3.Config{}), script(redirectFilter))
	// The same script edits the Location of responses.
	register(routing.Kind[routing.PrefixLocation]{
		Name: "a prefix for redirects", Stage: routing.ResponseStage, Role: routing.Edit,
		Describe: func(s routing.PrefixLocation) string {
			return fmt.Sprintf("put %s before the path of a redirect in the response", s.Prefix)
		},
	}, func(r *route, _ []routing.PrefixLocation) { enableRedirectScript(r) })
}

// redirectKeys name what the filters pass on about one redirect: a header with the URL, and then metadata.
type redirectKeys struct{ header, path, url, matched, location string }

func keysOfRedirect(i int) redirectKeys {
	n := strconv.Itoa(i)
	return redirectKeys{header: "x-muster-url" + n, path: "path" + n, url: "url" + n, matched: "matched" + n, location: "redirect" + n}
}

func configureRedirects(r *route, redirects []routing.RedirectRegex) {
	scheme := "http"
	if r.TLS {
		scheme = "https"
	}
	urls, rewrites := map[string]string{}, &tometadatav3.Config{}
	for i, redirect := range redirects {
		keys, host, target := keysOfRedirect(i), envoyconf.Facts[routing.RequestHost], envoyconf.Facts[routing.RequestTarget]
		if redirect.Changes.Host != "" {
			host = envoyconf.Format(routing.Text(redirect.Changes.Host))
		}
		if editsPath(redirect.Changes) {
			r.rewriteInto(keys.path, redirect.Changes.Path)
			target = fromMetadata(keys.path) + fromMetadata(queryKey)
		}
		urls[keys.header] = scheme + "://" + host + target
		// This result is short, so it tells a location that is too long from no redirect.
		matched := routing.Rewrite{Regex: "^" + routing.SearchPattern(redirect.Regex) + "$", Substitution: "yes"}
		rewrites.RequestRules = append(rewrites.RequestRules,
			rewriteIntoMetadata(keys.header, keys.location, redirect.Rewrite()),
			rewriteIntoMetadata(keys.header, keys.matched, matched),
			&tometadatav3.Config_Rule{
				Header: keys.header, Remove: true,
				OnHeaderPresent: &tometadatav3.Config_KeyValuePair{MetadataNamespace: metadataNamespace, Key: keys.url},
			})
	}
	r.enable(urlFilter, intoHeaders(urls))
	r.enable(urlRewriteFilter, rewrites)
	enableRedirectScript(r)
}

// enableRedirectScript gives the script the settings for both of its kinds of step.
func enableRedirectScript(r *route) {
	var redirects []any
	for i, redirect := range routing.StepsOf[routing.RedirectRegex](r.steps) {
		keys := keysOfRedirect(i)
		one := table{
			"url": keys.url, "matched": keys.matched, "location": keys.location,
			"get": fmt.Sprint(redirect.Status.Get), "other": fmt.Sprint(redirect.Status.Other),
		}
		if editsPath(redirect.Changes) {
			one["path"] = keys.path
		}
		redirects = append(redirects, one)
	}
	settings := table{"redirects": redirects}
	if prefixes := routing.StepsOf[routing.PrefixLocation](r.steps); len(prefixes) > 0 {
		settings["location_prefix"] = strings.TrimSuffix(prefixes[0].Prefix, "/")
	}
	r.enableScript(redirectFilter, settings)
}

func predictRedirect(redirect routing.RedirectRegex, request routing.Request) routing.Prediction {
	path := redirect.Changes.Path.Apply(request.Path)
	url := request.Scheme + "://" + cmp.Or(redirect.Changes.Host, request.Authority) + path + request.Query
	location := redirect.Rewrite().Apply(url)
	status := redirect.Status.Other
	if request.Method == http.MethodGet {
		status = redirect.Status.Get
	}
	switch {
	case location != url && len(location) >= maxMetadata,
		editsPath(redirect.Changes) && max(len(path), len(request.Query)) >= maxMetadata:
		return urlTooLong("a redirect by regular expression")
	case location != url:
		return routing.Prediction{Status: int(status), Location: location, Reason: fmt.Sprintf("the URL matches %q", redirect.Regex)}
	}
	return routing.Prediction{}
}
