package filters

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

func init() {
	register(routing.Kind[routing.ForwardAuth]{
		Name: "forward auth", Stage: routing.ForwardAuthStage, Role: routing.Guard,
		AdmitsAll: asksTheSameServer, Predict: predictForwardAuth, Calls: authServerOf,
		Regexes: func(s routing.ForwardAuth) []string { return []string{s.Changes.Path.Rewrite.Regex} },
		Describe: func(s routing.ForwardAuth) string {
			path, _, _ := strings.Cut(s.Path, "?")
			return fmt.Sprintf("ask %s%s whether to admit it", s.Host, path)
		},
	}, configureAuth)
	routespec.Register("forward_auth", (*forwardAuthKeys).step)
}

// forwardAuthKeys are the keys under forward_auth.
type forwardAuthKeys struct {
	Service         string                `yaml:"service"`
	URL             string                `yaml:"url" secret:"true"`
	Path            string                `yaml:"path"`
	Host            string                `yaml:"host"`
	TLS             routespec.UpstreamTLS `yaml:"tls"`
	RequestHeaders  []string              `yaml:"request_headers"`
	ResponseHeaders []string              `yaml:"response_headers"`
	ResponseCookies []string              `yaml:"response_cookies"`
}

func (k *forwardAuthKeys) step(scope routespec.Scope) (routing.ForwardAuth, error) {
	step := routing.ForwardAuth{RequestHeaders: k.RequestHeaders, ResponseHeaders: k.ResponseHeaders, ResponseCookies: k.ResponseCookies}
	if k.URL == "" {
		service, err := scope.ServiceNamed(k.Service)
		step.To = routing.Destination{Service: service, Upstream: routing.Upstream{TLS: routing.UpstreamTLS(k.TLS)}}
		step.Host, step.Path = cmp.Or(k.Host, service.Name), cmp.Or(k.Path, "/")
		return step, cmp.Or(routing.Ensure(k.Service != "", "it needs forward_auth.service or forward_auth.url"), err)
	}
	url, err := routing.ParseURL(k.URL)
	step.To, step.Host, step.Path = scope.DestinationOf(url), cmp.Or(k.Host, url.Authority), url.Target
	step.To.Upstream.TLS.SkipVerify = k.TLS.SkipVerify
	return step, cmp.Or(err,
		routing.Ensure(k.Service == "" && k.Path == "", "forward_auth.url takes the place of service and path"),
		routing.Ensure(!k.TLS.Enabled || url.Scheme == "https", "forward_auth.tls needs a URL with https"))
}

func authServerOf(auth routing.ForwardAuth) routing.Call {
	return routing.Call{To: auth.To, Host: auth.Host}
}

// forwardStep returns the script's step for a forward auth at some place among the route's steps. It adds to the script's other settings.
func (r *route) forwardStep(auth routing.ForwardAuth, place int, settings table) table {
	replaced := table{}
	for name, value := range auth.Changes.Headers {
		replaced[name] = value
	}
	step := table{
		"kind": "forward", "cluster": r.ClusterOf(authServerOf(auth)), "host": auth.Host, "path": auth.Path,
		"trust_forwarded": auth.TrustForwarded, "keep_method": auth.KeepMethod, "sign_in": auth.SignInURL, "origin": auth.Origin,
		"new_host": auth.Changes.Host, "user_header": auth.Changes.UserHeader, "headers": replaced,
		"request_headers": setOf(auth.RequestHeaders, strings.ToLower), "response_headers": setOf(auth.ResponseHeaders, strings.ToLower),
		"response_regex": auth.ResponseHeadersRegex,
	}
	if editsPath(auth.Changes) {
		key := fmt.Sprint("auth_path_", place)
		r.rewriteInto(key, auth.Changes.Path)
		step["path_key"] = key
	}
	if len(auth.ResponseCookies) > 0 {
		step["cookies"], step["cookies_key"], settings["has_cookies"] = setOf(auth.ResponseCookies, asWritten), fmt.Sprint("cookies_", place), true
	}
	if auth.SendBody {
		most := min(cmp.Or(auth.MaxBody, routing.MaxBufferedBody), routing.MaxBufferedBody)
		step["max_body"] = most
		r.reserveBuffer(most)
	}
	if auth.MaxAnswer > 0 {
		step["max_answer"] = auth.MaxAnswer
	}
	r.trusted = append(r.trusted, auth.ResponseHeaders...)
	return step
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
