package routetable

import (
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// KeySetsOf returns the filter that verifies the tokens of a fleet's tables, unless there is no table. It comes by ECDS.
func KeySetsOf(tables []Table) []filters.KeySets {
	if len(tables) == 0 {
		return nil
	}
	var providers []filters.Provider
	for _, table := range tables {
		for i := range table.Rules {
			rule := &table.Rules[i]
			for _, outcome := range rule.Outcomes {
				for _, jwt := range routing.StepsOf[routing.JWT](outcome.Steps) {
					providers = append(providers, filters.ProviderOf(jwt, clusterOf(rule.Calls)))
				}
			}
		}
	}
	return []filters.KeySets{filters.KeySetsOf(providers)}
}

// clusterOf returns the lookup of clusters' names among a rule's calls.
func clusterOf(calls []Call) func(routing.Call) string {
	return func(asked routing.Call) string {
		return lists.Find(calls, func(call Call) bool { return call.Call == asked }).Cluster.Name
	}
}
