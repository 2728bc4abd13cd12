package freeze

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// Fleet returns the frozen fleet with the live one's certificates, users and keys, and with what has been narrowed in it.
func Fleet(frozen, live *fleet.Fleet) (*fleet.Fleet, Outcome) {
	// The routes that a new one would take requests from may be any service's.
	c := &comparison{middlewares: live.Middlewares, admitsNew: func(routing.Rule) bool { return true }}
	f := *frozen
	f.Routes, f.TCPRoutes = routes(c, frozen.Routes, live.Routes, httpRoute), routes(c, frozen.TCPRoutes, live.TCPRoutes, tcpRoute)
	f.Middlewares = middlewares(c, frozen.Middlewares, live.Middlewares, func(m *routing.Middleware) (string, *routing.Middleware) { return "", m })
	f.Listeners = c.listeners(frozen.Listeners, live.Listeners)

	f.Certificates, f.Resolvers, f.DefaultCertificate = live.Certificates, live.Resolvers, live.DefaultCertificate
	f.ChallengeAnswers, f.SecretsIncomplete, f.Problems = live.ChallengeAnswers, live.SecretsIncomplete, live.Problems
	f.HasUpstreamCA, f.UsersFiles, f.AuthFiles, f.TLSOptions = live.HasUpstreamCA, live.UsersFiles, live.AuthFiles, live.TLSOptions
	rest := f
	rest.Routes, rest.TCPRoutes, rest.Middlewares, rest.Listeners = live.Routes, live.TCPRoutes, live.Middlewares, live.Listeners
	if !reflect.DeepEqual(&rest, live) {
		c.wait("its settings are changed")
	}

	// Frozen routes and listeners may need what the live ones have given up.
	f.HasUpstreamCA, f.AuthFiles.ByPath = live.HasUpstreamCA || frozen.HasUpstreamCA, union(frozen.AuthFiles.ByPath, live.AuthFiles.ByPath)
	f.TLSOptions = slices.Concat(live.TLSOptions, lists.Filter(frozen.TLSOptions, func(old fleet.TLSOptions) bool {
		return !slices.ContainsFunc(live.TLSOptions, func(o fleet.TLSOptions) bool { return o.Name == old.Name })
	}))
	return &f, c.Outcome
}

// listeners returns the frozen listeners, with the live rules on whom they trust and admit.
func (c *comparison) listeners(frozen, live []fleet.Listener) []fleet.Listener {
	indexIn := func(all []fleet.Listener, name string) int {
		return slices.IndexFunc(all, func(l fleet.Listener) bool { return l.Name == name })
	}
	uses := func(names []routing.Name) []routing.Step {
		return lists.Map(names, func(name routing.Name) routing.Step { return routing.Use{Middleware: name} })
	}
	served := slices.Clone(frozen)
	for i := range served {
		l := &served[i]
		j := indexIn(live, l.Name)
		if j < 0 {
			c.lack("listener " + l.Name)
			continue
		}
		next := live[j]
		if c.narrows(uses(l.Middlewares), uses(next.Middlewares)) {
			l.Middlewares, l.MiddlewaresFrom = next.Middlewares, next.MiddlewaresFrom
		}
		l.Closed, l.TLSOptions = cmp.Or(next.Closed, l.Closed), cmp.Or(next.TLSOptions, l.TLSOptions)
		l.TrustedProxies, l.TrustedHops, l.ProxyProtocolFrom = next.TrustedProxies, next.TrustedHops, next.ProxyProtocolFrom
		c.Narrowed = c.Narrowed || !reflect.DeepEqual(*l, frozen[i])
		if !reflect.DeepEqual(*l, next) {
			c.wait("listener %s is changed", l.Name)
		}
	}
	for _, l := range live {
		if indexIn(frozen, l.Name) < 0 {
			c.wait("listener %s is new", l.Name)
		}
	}
	return served
}

// Secrets returns a fleet's live secrets, with those that only its frozen routes and listeners need.
func Secrets(frozen, live fleet.Secrets) fleet.Secrets {
	live.UpstreamCA = cmp.Or(live.UpstreamCA, frozen.UpstreamCA)
	live.ClientCAs, live.Upstream = union(frozen.ClientCAs, live.ClientCAs), union(frozen.Upstream, live.Upstream)
	live.AuthFiles = union(frozen.AuthFiles, live.AuthFiles)
	return live
}

// union returns the entries of both maps. Of two with one key, it has the second's.
func union[K comparable, V any](first, second map[K]V) map[K]V {
	if len(first) == 0 {
		return second
	}
	both := maps.Clone(first)
	maps.Copy(both, second)
	return both
}
