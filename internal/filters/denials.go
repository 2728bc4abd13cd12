package filters

import (
	"cmp"
	"slices"
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// withHeadersOfDenials adds a route's response headers to the settings of [lookalikeFilter], which may be nil. Envoy gives them to
// another filter's answer, such as a 401, only if the route forwards. That filter precedes all others that answer, and so sees each.
func (r *route) withHeadersOfDenials(settings *mutationv3.HeaderMutationPerRoute) *mutationv3.HeaderMutationPerRoute {
	if r.envoy.GetRoute() != nil || len(r.envoy.GetTypedPerFilterConfig()) == 0 {
		return settings
	}
	// The first step for a header counts, so it is applied last.
	for _, header := range slices.Backward(routing.StepsOf[routing.SetHeader](r.steps)) {
		if !header.OnResponse {
			continue
		}
		name, value := strings.ToLower(header.Name), envoyconf.Format(header.Value)
		mutation := envoyconf.Adding(name, value, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
		if value == "" {
			mutation = &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Remove{Remove: name}}
		}
		settings = cmp.Or(settings, &mutationv3.HeaderMutationPerRoute{Mutations: &mutationv3.Mutations{}})
		settings.Mutations.ResponseMutations = append(settings.Mutations.ResponseMutations, mutation)
	}
	return settings
}
