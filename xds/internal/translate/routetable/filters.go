package routetable

import (
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// Call is a cluster that one of a route's filters calls, as forward auth does.
type Call struct {
	// Kind is the name of the step's [routing.Kind].
	Kind    string
	Cluster translate.Cluster
}

// configureFilters enables the filters that some of a rule's steps need on one of its routes.
func (t Table) configureFilters(route *routev3.Route, rule Rule, steps []routing.Step) error {
	calls := rule.Calls
	return filters.Configure(route, steps, filters.Context{
		Namespace: rule.Namespace, Name: rule.Name, Match: rule.Match, BodyBuffer: translate.RetryBuffer,
		TLS: t.TLS, SeveralChains: t.SeveralChains, TrustedHops: t.TrustedHops,
		ClusterOf: func(kind string) string {
			return translate.Find(calls, func(call Call) bool { return call.Kind == kind }).Cluster.Name
		},
	})
}

// RateLimitsOf returns the filters that have the buckets of a fleet's tables. They come by ECDS.
func RateLimitsOf(tables []Table) []filters.RateLimits {
	if len(tables) == 0 {
		return nil
	}
	var buckets []filters.Bucket
	for _, table := range tables {
		for i := range table.Rules {
			rule := &table.Rules[i]
			for _, outcome := range rule.Outcomes {
				buckets = append(buckets, filters.BucketsOf(rule.Namespace, rule.Name, outcome.Steps)...)
			}
		}
	}
	return filters.RateLimitsOf(buckets)
}
