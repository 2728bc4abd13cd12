package filters

import (
	"cmp"
	_ "embed" // The script.
	"errors"
	"fmt"
	"slices"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const (
	forwardAuthFilter = "forward_auth"
	forwardAuthName   = "forward auth"
	// authPathKey is where the script finds the path as it will be forwarded, if it is to ask about that.
	authPathKey = "auth_path"
)

//go:embed forward_auth.lua
var forwardAuthScript string

func init() {
	register(entry[routing.ForwardAuth]{
		Kind: routing.Kind[routing.ForwardAuth]{
			Name: forwardAuthName, Stage: routing.ForwardAuthStage, Role: routing.Guard,
			Calls:     func(s routing.ForwardAuth) routing.Call { return routing.Call{To: s.To, Host: s.Host} },
			AdmitsAll: asksTheSameServer,
			Describe: func(s routing.ForwardAuth) string {
				path, _, _ := strings.Cut(s.Path, "?")
				return fmt.Sprintf("ask %s%s whether to admit it", s.Host, path)
			},
			Predict: predictForwardAuth,
		},
		keys:      []routespec.StepKey[routing.ForwardAuth]{routespec.NewKey("forward_auth", (*forwardAuthKeys).step)},
		chain:     []*hcmv3.HttpFilter{disabled(forwardAuthFilter, envoyconf.Script(forwardAuthScript))},
		configure: configureForwardAuth,
		regexes:   func(s routing.ForwardAuth) []string { return []string{s.Changes.Path.Rewrite.Regex} },
	})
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
	if k.Service == "" {
		return routing.ForwardAuth{}, errors.New("it needs forward_auth.service")
	}
	service, err := scope.ServiceNamed(k.Service)
	tls := routing.UpstreamTLS{Enabled: k.TLS.Enabled, SkipVerify: k.TLS.SkipVerify}
	return routing.ForwardAuth{
		To:   routing.Destination{Service: service, Upstream: routing.Upstream{TLS: tls}},
		Host: cmp.Or(k.Host, service.Name), Path: cmp.Or(k.Path, "/"),
		RequestHeaders: k.RequestHeaders, ResponseHeaders: k.ResponseHeaders,
	}, err
}

func configureForwardAuth(r *route, steps []routing.ForwardAuth) {
	auth := steps[0]
	settings := fields{
		"cluster":         structpb.NewStringValue(r.ClusterOf(forwardAuthName)),
		"host":            structpb.NewStringValue(auth.Host),
		"path":            structpb.NewStringValue(auth.Path),
		"trust_forwarded": structpb.NewBoolValue(auth.TrustForwarded),
	}
	if editsPath(auth.Changes) {
		r.rewriteInto(authPathKey, auth.Changes.Path)
		settings["path_key"] = structpb.NewStringValue(authPathKey)
	}
	for key, value := range map[string]string{"new_host": auth.Changes.Host, "user_header": auth.Changes.UserHeader} {
		if value != "" {
			settings[key] = structpb.NewStringValue(value)
		}
	}
	if len(auth.Changes.Headers) > 0 {
		replaced := fields{}
		for name, value := range auth.Changes.Headers {
			replaced[name] = structpb.NewStringValue(value)
		}
		settings["headers"] = table(replaced)
	}
	for key, names := range map[string][]string{"request_headers": auth.RequestHeaders, "response_headers": auth.ResponseHeaders} {
		set := fields{}
		for _, name := range names {
			set[strings.ToLower(name)] = structpb.NewBoolValue(true)
		}
		if len(set) > 0 {
			settings[key] = table(set)
		}
	}
	r.enable(forwardAuthFilter, scriptSettings(settings))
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
