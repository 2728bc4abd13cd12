package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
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
	var form statusForm
	command := withConfig(&cobra.Command{
		Use:   "status",
		Short: "Show the sources, proxies and problems of a running server, or of several replicas",
		Example: `  muster status --admin-addr 127.0.0.1:18001
  muster status --watch
  muster status --admin-addr muster-1.internal:18001,muster-2.internal:18001 --json`,
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		if len(c.AdminAddrs()) > 1 {
			return showStatus(command, form, statusView.merged, func(ctx context.Context) (admin.MergedStatus, error) {
				return admin.MergeStatus(ctx, c.AdminAddrs(), c.AdminTokenFile)
			})
		}
		return showStatus(command, form, statusView.single, admin.NewClient(c.AdminAddr, c.AdminTokenFile).Status)
	})
	command.Flags().BoolVar(&form.asJSON, "json", false, "write JSON")
	command.Flags().BoolVarP(&form.watching, "watch", "w", false, "keep it up to date until interrupted")
	return command
}

type statusForm struct{ asJSON, watching bool }

func showStatus[S any](command *cobra.Command, form statusForm, describe func(statusView, S) string, ask func(context.Context) (S, error)) error {
	if form.watching {
		return watchStatus(command, form.asJSON, describe, ask)
	}
	status, err := ask(command.Context())
	if err != nil {
		return err
	}
	view := statusView{terminal: terminalOf(command.OutOrStdout())}
	return printResult(command.OutOrStdout(), status, form.asJSON, func(status S) string { return describe(view, status) })
}

type statusView struct {
	terminal
	// mostProxies is 0 for all of them.
	mostProxies int
}

func (v statusView) single(s admin.Status) string {
	return v.sources(s.Sources) + "\n" + v.proxies(s.Proxies) + "\n" + v.problems(s.Problems)
}

func (v statusView) sources(sources []watch.SourceStatus) string {
	rows := [][]string{{"SOURCE", "STATE", "AGE", "SERVICES", "INSTANCES", "NODES"}}
	var colours []colour
	for _, s := range sources {
		state, c := "ok", green
		switch {
		case s.Error != "":
			state, c = "failing", red
		case !s.Ready:
			state, c = "loading", yellow
		case s.Restored || s.Held > 0:
			c = yellow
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
		rows, colours = append(rows, []string{s.Name, state, age, strconv.Itoa(s.Services), strconv.Itoa(s.Instances), strconv.Itoa(s.Nodes)}), append(colours, c)
	}
	return v.table(rows, "STATE", colours)
}

// proxyStates are in the order in which they want attention.
var proxyStates = []string{"rejected", "waiting", "syncing", "synced"}

func urgency(p admin.Proxy) (rank int, c colour) {
	switch rank = slices.Index(proxyStates, p.State); {
	case p.State == "rejected":
		return rank, red
	case p.State != "synced" || p.Restart != nil:
		return rank, yellow
	}
	return len(proxyStates), green
}

func (v statusView) proxies(all []admin.Proxy) string {
	if len(all) == 0 {
		return "No proxies are connected.\n"
	}
	shown := slices.SortedStableFunc(slices.Values(all), func(a, b admin.Proxy) int {
		first, _ := urgency(a)
		second, _ := urgency(b)
		return first - second
	})
	shown = shown[:min(len(shown), cmp.Or(v.mostProxies, len(shown)))]
	rows := [][]string{{"PROXY", "NODE", "KIND", "FOR", "ADDRESS", "VERSION", "PROTOCOL", "STATE"}}
	if all[0].Replica != "" {
		rows[0] = append(rows[0], "REPLICA")
	}
	var colours []colour
	var details strings.Builder
	for _, p := range shown {
		_, c := urgency(p)
		name, state := printable(p.ID), p.State
		if p.Node != "" {
			name += " on " + printable(p.Node)
		}
		// A rejection is always among the problems.
		if p.State == "waiting" {
			fmt.Fprintf(&details, "\n%s is waiting: %s\n", name, printable(p.Reason))
		}
		if p.Restart != nil {
			state += ", needs restart"
			fmt.Fprintf(&details, "\n%s needs restart\n%s  how: %s\n", name, describeChanges(p.Restart.Changes, "  "), printable(p.Restart.How))
		}
		row := []string{p.ID, p.Node, p.Kind, cmp.Or(p.Gateway, p.Service), p.Address, p.ClientVersion, p.Protocol, state, p.Replica}
		rows, colours = append(rows, row[:len(rows[0])]), append(colours, c)
	}
	text := v.table(rows, "STATE", colours)
	if hidden := len(all) - len(shown); hidden > 0 {
		text += fmt.Sprintf("(and %d more)\n", hidden)
	}
	return text + summarizeProxies(all) + details.String()
}

func summarizeProxies(proxies []admin.Proxy) string {
	states, versions, restarts := map[string]int{}, map[string]int{}, 0
	for _, p := range proxies {
		if states[p.State]++; p.Restart != nil {
			restarts++
		}
		if p.Kind != "grpc" && p.ClientVersion != "" {
			versions[p.ClientVersion]++
		}
	}
	var counts, envoys []string
	for _, state := range slices.Backward(proxyStates) {
		if states[state] > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", states[state], state))
		}
	}
	text := fmt.Sprintf("%d connected: %s", len(proxies), strings.Join(counts, ", "))
	if restarts > 0 {
		text += fmt.Sprintf("; %d to restart", restarts)
	}
	for _, version := range slices.Sorted(maps.Keys(versions)) {
		envoys = append(envoys, fmt.Sprintf("%s (%d)", printable(version), versions[version]))
	}
	if len(envoys) > 0 {
		text += ". Envoy " + strings.Join(envoys, ", ")
	}
	return text + ".\n"
}

func describeChanges(changes []bootstrap.Change, indent string) string {
	var text strings.Builder
	for _, c := range changes {
		fmt.Fprintf(&text, "%s%s: %s -> %s\n", indent, printable(c.Setting), printable(cmp.Or(c.Old, "(unset)")), printable(cmp.Or(c.New, "(unset)")))
	}
	return text.String()
}
