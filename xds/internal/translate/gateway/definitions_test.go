package gateway

import (
	"testing"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// The operator's files can name a middleware of one namespace, and a route of another can come to use it through them.
func TestAMiddlewareOfAnotherNamespaceFindsItsNamesThere(t *testing.T) {
	name := func(text string) routing.Name { return routing.Name{Dialect: "d", Name: text} }
	defining := func(e *Exposure, inner ...routing.Step) *Exposure {
		for i, steps := range [][]routing.Step{{routing.Use{Middleware: name("inner")}}, inner} {
			middleware := routing.Middleware{Name: name([]string{"chain", "inner"}[i]), Steps: steps}
			e.Middlewares = append(e.Middlewares, merged.Middleware{Fleet: "edge", Middleware: middleware})
		}
		e.Backends = []merged.Backend{{Fleet: "edge", Backend: routing.Backend{Name: name("server")}}}
		return e
	}
	chain := name("chain")
	chain.Namespace = "other"
	ask := routing.ForwardAuth{To: routing.Destination{Backend: name("server")}, Host: "sso.test", Path: "/"}
	user := defining(exposing("web", with(on(), routing.Use{Middleware: chain})))
	calls := planned(t, "", user, defining(exposing("other/sso"), ask)).Rules[0].Calls
	if len(calls) != 1 || calls[0].Cluster.Target.Service.Namespace != "other" {
		t.Errorf("the route calls %+v, want the server of the middleware's namespace", calls)
	}
}
