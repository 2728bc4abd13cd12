package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// URL is a server that a route leads to.
type URL routing.URL

// UnmarshalText reads a URL.
func (u *URL) UnmarshalText(text []byte) error {
	parsed, err := routing.ParseURL(string(text))
	*u = URL(parsed)
	return err
}

// leadToURLs makes the compiled route lead to its URLs, if it has any.
func (r Route) leadToURLs(compiled routespec.Compiled) error {
	if err := r.checkURLs(compiled); err != nil || len(r.URLs) == 0 {
		return err
	}
	route, first := compiled.HTTP, routing.URL(r.URLs[0])
	to := routing.Destination{
		Backend: routing.Name{Dialect: routing.RouteURLs, Name: r.Name},
		Servers: routing.NewServers(lists.Map(r.URLs, func(u URL) routing.Server { return routing.URL(u).Server() })...),
	}
	if len(route.To) > 0 {
		to.Upstream = route.To[0].Upstream
	}
	to.Upstream.Protocol = cmp.Or(to.Upstream.Protocol, first.Upstream().Protocol)
	to.Upstream.TLS.Enabled = first.Upstream().TLS.Enabled
	to.Upstream.HostIsAddress = !r.PassHost && r.RewriteHost == ""
	route.To = []routing.Destination{to}
	if prefix := strings.TrimRight(first.Path, "/"); prefix != "" {
		route.Steps = append(route.Steps, routing.AddPrefix{Prefix: prefix})
	}
	if err := routing.ValidateSteps(route.Steps...); err != nil {
		return r.Key("url").Errorf("%w", err)
	}
	return nil
}

func (r Route) checkURLs(compiled routespec.Compiled) error {
	differs := func(u URL) bool {
		return u.Scheme != r.URLs[0].Scheme || strings.TrimRight(u.Path, "/") != strings.TrimRight(r.URLs[0].Path, "/")
	}
	switch at := r.Key("url"); {
	case r.URLs == nil && r.PassHost:
		return r.Key("pass_host").Errorf("it is for a route with a url; a service gets the request's host as it is")
	case r.URLs == nil:
		return nil
	case len(r.URLs) == 0:
		return at.Errorf("the list is empty")
	case r.Service != "" || r.Split != nil || r.AlwaysAnswers():
		return at.Errorf("a route has only one of service, split, url, respond and a redirect of every request")
	case compiled.TCP != nil:
		return at.Errorf("it is for HTTP routes; for TCP, list the server as a service in a catalog file")
	case slices.ContainsFunc(r.URLs, differs):
		return at.Errorf("the URLs of one route must have the same scheme and path")
	case slices.ContainsFunc(r.URLs, func(u URL) bool { return strings.Contains(u.Target, "?") }):
		return at.Errorf("a route's URL cannot have a query")
	case r.TLS.Enabled && r.URLs[0].Scheme != "https":
		return r.Key("upstream_tls").Errorf("the route's URL is not https")
	case r.PassHost && (r.RewriteHost != "" || r.RewriteHostToAddress):
		return r.Key("pass_host").Errorf("it contradicts the rewrite of the host")
	}
	return nil
}
