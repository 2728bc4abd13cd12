package cli

import (
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
)

func (v statusView) merged(status admin.MergedStatus) string {
	rows, up := [][]string{{"REPLICA", "STATE", "PROXIES"}}, 0
	var colours []colour
	for _, replica := range status.Replicas {
		if replica.Error != "" {
			rows, colours = append(rows, []string{replica.Address, "down", ""}), append(colours, red)
			continue
		}
		rows, colours = append(rows, []string{replica.Address, "up", strconv.Itoa(replica.Proxies)}), append(colours, green)
		up++
	}
	var sources []watch.SourceStatus
	for _, source := range status.Sources {
		source.Name += " on " + source.Replica
		sources = append(sources, source.SourceStatus)
	}
	var problems []catalog.Problem
	for _, problem := range status.Problems {
		if len(problem.Replicas) > 0 && len(problem.Replicas) < up {
			problem.Source += ", only on " + strings.Join(problem.Replicas, ", ")
		}
		problems = append(problems, problem.Problem)
	}
	return strings.Join([]string{v.table(rows, "STATE", colours), v.sources(sources), v.proxies(status.Proxies), v.problems(problems)}, "\n")
}
