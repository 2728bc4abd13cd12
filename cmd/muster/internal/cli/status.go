package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	command := withConfig(&cobra.Command{
		Use:     "status",
		Short:   "Show the sources, proxies and problems of a running server, or of several replicas",
		Example: "  muster status --admin-addr 127.0.0.1:18001\n  muster status --admin-addr muster-1.internal:18001,muster-2.internal:18001",
	}, config.Asking, func(command *cobra.Command, c *config.Config, _ []string) error {
		if len(c.AdminAddrs()) > 1 {
			return printMergedStatus(command, c, asJSON)
		}
		status, err := admin.NewClient(c.AdminAddr, c.AdminTokenFile).Status(command.Context())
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
	rows := [][]string{{"SOURCE", "STATE", "AGE", "SERVICES", "INSTANCES", "NODES"}}
	for _, s := range sources {
		state := "ok"
		if s.Error != "" {
			state = "failing"
		} else if !s.Ready {
			state = "loading"
		}
		age := ""
		if !s.UpdatedAt.IsZero() {
			age = (time.Duration(s.AgeSeconds) * time.Second).String()
		}
		if s.Restored {
			state += ", saved state"
		}
		if s.Held > 0 {
			state += ", " + plural(s.Held, "removal") + " held"
		}
		rows = append(rows, []string{s.Name, state, age, strconv.Itoa(s.Services), strconv.Itoa(s.Instances), strconv.Itoa(s.Nodes)})
	}
	return table(rows)
}

func describeProxies(proxies []admin.Proxy) string {
	if len(proxies) == 0 {
		return "No proxies are connected.\n"
	}
	rows := [][]string{{"PROXY", "NODE", "KIND", "FOR", "ADDRESS", "VERSION", "PROTOCOL", "STATE"}}
	var restarts strings.Builder
	for _, p := range proxies {
		if p.Restart != nil {
			p.State += ", needs restart"
			name := p.ID
			if p.Node != "" {
				name += " on " + p.Node
			}
			fmt.Fprintf(&restarts, "\n%s needs restart\n%s  how: %s\n", printable(name), describeChanges(p.Restart.Changes, "  "), printable(p.Restart.How))
		}
		rows = append(rows, []string{p.ID, p.Node, p.Kind, cmp.Or(p.Gateway, p.Service), p.Address, p.ClientVersion, p.Protocol, p.State})
		if p.Replica != "" {
			rows[len(rows)-1] = append(rows[len(rows)-1], p.Replica)
		}
	}
	if proxies[0].Replica != "" {
		rows[0] = append(rows[0], "REPLICA")
	}
	return table(rows) + restarts.String()
}

func describeChanges(changes []bootstrap.Change, indent string) string {
	var text strings.Builder
	for _, c := range changes {
		fmt.Fprintf(&text, "%s%s: %s -> %s\n", indent, printable(c.Setting), printable(cmp.Or(c.Old, "(unset)")), printable(cmp.Or(c.New, "(unset)")))
	}
	return text.String()
}
