package cli

import (
	"cmp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/xds"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	command := withConfig(&cobra.Command{
		Use:     "status",
		Short:   "Show the sources, proxies and problems of a running server",
		Example: "  muster status --admin-addr 127.0.0.1:18001",
	}, config.Asking, func(command *cobra.Command, c *config.Config, _ []string) error {
		status, err := admin.NewClient(c.AdminAddr).Status(command.Context())
		if err != nil {
			return err
		}
		return printResult(command.OutOrStdout(), status, asJSON, func(s admin.Status) string {
			return describeSources(s.Sources) + "\n" + describeProxies(s.Proxies) + "\n" + describeProblems(s.Problems)
		})
	})
	command.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	return command
}

func describeSources(sources []watch.SourceStatus) string {
	rows := [][]string{{"SOURCE", "STATE", "SERVICES", "INSTANCES", "NODES"}}
	for _, s := range sources {
		state := "ok"
		if s.Error != "" {
			state = "failing"
		} else if !s.Ready {
			state = "loading"
		}
		rows = append(rows, []string{s.Name, state, strconv.Itoa(s.Services), strconv.Itoa(s.Instances), strconv.Itoa(s.Nodes)})
	}
	return table(rows)
}

func describeProxies(proxies []xds.ProxyStatus) string {
	if len(proxies) == 0 {
		return "No proxies are connected.\n"
	}
	rows := [][]string{{"PROXY", "NODE", "KIND", "FOR", "ADDRESS", "VERSION", "PROTOCOL", "STATE"}}
	for _, p := range proxies {
		rows = append(rows, []string{p.ID, p.Node, p.Kind, cmp.Or(p.Gateway, p.Service), p.Address, p.ClientVersion, p.Protocol, p.State})
	}
	return table(rows)
}
