package filters

import (
	"net/http"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// This file is a whole filter, which only the tests have. Without _test in its name, Muster would
// have the tag muster.require_header=NAME and the key require_header.

// requireHeader answers 403 to the requests that lack a header.
type requireHeader struct{ Name string }

func (s requireHeader) ValidateStep() error { return routing.ValidateHeaderName(s.Name) }

func init() {
	register(routing.Kind[requireHeader]{
		Name: "a required header", Stage: routing.AuthStage, Role: routing.Guard, Once: true,
		Describe: func(s requireHeader) string { return "require the header " + s.Name },
		Predict: func(s requireHeader, request routing.Request) routing.Prediction {
			if len(request.Header(s.Name)) == 0 {
				return routing.Prediction{Status: http.StatusForbidden, Reason: "it lacks the header " + s.Name}
			}
			return routing.Prediction{}
		},
	}, configureRequiredHeader, disabled("require_header", &httprbacv3.RBAC{}))
	routespec.Register("require_header", func(name routespec.Text, _ routespec.Scope) (requireHeader, error) {
		return requireHeader{Name: strings.ToLower(string(name))}, nil
	})
}

func configureRequiredHeader(r *route, steps []requireHeader) {
	present := envoyconf.HeaderMatchers(routing.HeaderExists(steps[0].Name))[0]
	policy := &rbacv3.Policy{
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Header{Header: present}}},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
	}
	rules := &rbacv3.RBAC{Policies: map[string]*rbacv3.Policy{"present": policy}}
	r.enable("require_header", &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: rules}})
}
