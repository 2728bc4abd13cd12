package filters

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const (
	forwardAuthFilter = "forward_auth"
	forwardAuthName   = "forward auth"
	// authPathKey is where the script finds the path as it will be forwarded, if it is to ask about that.
	authPathKey = "auth_path"
)

func init() {
	register(routing.Kind[routing.ForwardAuth]{
		Name: forwardAuthName, Stage: routing.ForwardAuthStage, Role: routing.Guard, Once: true,
		AdmitsAll: asksTheSameServer, Predict: predictForwardAuth,
		Calls:   func(s routing.ForwardAuth) routing.Call { return routing.Call{To: s.To, Host: s.Host} },
		Regexes: func(s routing.ForwardAuth) []string { return []string{s.Changes.Path.Rewrite.Regex} },
		Describe: func(s routing.ForwardAuth) string {
			path, _, _ := strings.Cut(s.Path, "?")
			return fmt.Sprintf("ask %s%s whether to admit it", s.Host, path)
		},
	}, configureForwardAuth, script(forwardAuthFilter))
	routespec.Register("forward_auth", (*forwardAuthKeys).step)
}

// forwardAuthKeys are the keys under forward_auth.
type forwardAuthKeys struct {
	Service         string                `yaml:"service"`
	Path            string                `yaml:"path"`
	Host            string                `yaml:"host"`
	TLS             routespec.UpstreamTLS `yaml:"tls"`
	RequestHeaders  []string              `yaml:"request_headers"`
	ResponseHeaders []string              `yaml:"response_headers"`
}

func (k *forwardAuthKeys) step(scope routespec.Scope) (routing.ForwardAuth, error) {
	service, err := scope.ServiceNamed(k.Service)
	return routing.ForwardAuth{
		To:   routing.Destination{Service: service, Upstream: routing.Upstream{TLS: routing.UpstreamTLS(k.TLS)}},
		Host: cmp.Or(k.Host, service.Name), Path: cmp.Or(k.Path, "/"),
		RequestHeaders: k.RequestHeaders, ResponseHeaders: k.ResponseHeaders,
	}, cmp.Or(routing.Ensure(k.Service != "", "it needs forward_auth.service"), err)
}

func configureForwardAuth(r *route, steps []routing.ForwardAuth) {
	auth, replaced := steps[0], table{}
	for name, value := range auth.Changes.Headers {
		replaced[name] = value
	}
	settings := table{
		"cluster": r.ClusterOf(routing.Call{To: auth.To, Host: auth.Host}), "host": auth.Host, "path": auth.Path, "trust_forwarded": auth.TrustForwarded,
		"new_host": auth.Changes.Host, "user_header": auth.Changes.UserHeader, "headers": replaced,
		"request_headers": setOf(auth.RequestHeaders, strings.ToLower), "response_headers": setOf(auth.ResponseHeaders, strings.ToLower),
	}
	// In Lua an empty text or table is true, so the script would take it for a setting.
	maps.DeleteFunc(settings, func(_ string, value any) bool {
		inner, isTable := value.(table)
		return value == "" || isTable && len(inner) == 0
	})
	if editsPath(auth.Changes) {
		r.rewriteInto(authPathKey, auth.Changes.Path)
		settings["path_key"] = authPathKey
	}
	r.enableScript(forwardAuthFilter, settings)
	r.trusted = append(r.trusted, auth.ResponseHeaders...)
}

func asksTheSameServer(auth routing.ForwardAuth, earlier []routing.ForwardAuth) bool {
	return slices.ContainsFunc(earlier, func(other routing.ForwardAuth) bool {
		return other.Host == auth.Host && other.Path == auth.Path && other.To == auth.To
	})
}

func predictForwardAuth(auth routing.ForwardAuth, request routing.Request) routing.Prediction {
	if editsPath(auth.Changes) && len(auth.Changes.Path.Apply(request.Path)) >= maxMetadata {
		return urlTooLong("forward auth after a rewrite")
	}
	return routing.Prediction{Assumption: "Forward auth is taken to admit the request."}
}
