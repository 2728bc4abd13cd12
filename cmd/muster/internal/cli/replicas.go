package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
)

func printMergedStatus(command *cobra.Command, c *config.Config, asJSON bool) error {
	status, err := admin.MergeStatus(command.Context(), c.AdminAddrs(), c.AdminTokenFile)
	if err != nil {
		return err
	}
	return printResult(command.OutOrStdout(), status, asJSON, describeMerged)
}

func describeMerged(status admin.MergedStatus) string {
	rows, up := [][]string{{"REPLICA", "STATE", "PROXIES"}}, 0
	for _, replica := range status.Replicas {
		if replica.Error != "" {
			rows = append(rows, []string{replica.Address, "down", ""})
			continue
		}
		rows = append(rows, []string{replica.Address, "up", strconv.Itoa(replica.Proxies)})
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
	return strings.Join([]string{table(rows), describeSources(sources), describeProxies(status.Proxies), describeProblems(problems)}, "\n")
}
