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

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

func statusCommand() *cobra.Command {
	var flags statusFlags
	command := withConfig(&cobra.Command{
		Use:   "status",
		Short: "Show the sources, proxies and problems of a running server, or of several replicas",
		Example: `  muster status --admin-addr 127.0.0.1:18001
  muster status --watch
  muster status --admin-addr muster-1.internal:18001,muster-2.internal:18001 --json`,
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		if len(c.AdminAddrs()) > 1 {
			return showStatus(command, flags, statusView.merged, func(ctx context.Context) (admin.MergedStatus, error) {
				return admin.MergeStatus(ctx, c.AdminAddrs(), c.AdminTokenFile)
			})
		}
		return showStatus(command, flags, statusView.single, admin.NewClient(c.AdminAddr, c.AdminTokenFile).Status)
	})
	command.Flags().BoolVar(&flags.asJSON, "json", false, "write JSON")
	command.Flags().BoolVarP(&flags.watch, "watch", "w", false, "keep it up to date until interrupted")
	return command
}

type statusFlags struct{ asJSON, watch bool }

// showStatus fetches a status and prints it. S is the status of one server, or that of several.
func showStatus[S any](
	command *cobra.Command, flags statusFlags, describe func(statusView, S) string, fetch func(context.Context) (S, error),
) error {
	if flags.watch {
		return watchStatus(command, flags.asJSON, describe, fetch)
	}
	status, err := fetch(command.Context())
	if err != nil {
		return err
	}
	view := statusView{terminal: terminalOf(command.OutOrStdout())}
	return printResult(command.OutOrStdout(), status, flags.asJSON, func(status S) string { return describe(view, status) })
}

// statusView turns a status into text for a terminal.
type statusView struct {
	terminal
	// maxProxies limits how many proxies are listed, unless it is 0.
	maxProxies int
}

// single describes one server.
func (v statusView) single(s admin.Status) string {
	return v.sources(s.Sources) + "\n" + v.proxies(s.Proxies) + "\n" + v.problems(s.Problems)
}

// merged describes several replicas.
func (v statusView) merged(status admin.MergedStatus) string {
	replicas, up := newTable("REPLICA", "STATE", "PROXIES"), 0
	for _, replica := range status.Replicas {
		if replica.Error != "" {
			replicas.add(red, replica.Address, "down", "")
			continue
		}
		replicas.add(green, replica.Address, "up", strconv.Itoa(replica.Proxies))
		up++
	}
	all := admin.Status{Proxies: status.Proxies}
	for _, source := range status.Sources {
		source.Name += " on " + source.Replica
		all.Sources = append(all.Sources, source.SourceStatus)
	}
	for _, problem := range status.Problems {
		if len(problem.Replicas) > 0 && len(problem.Replicas) < up {
			problem.Source += ", only on " + strings.Join(problem.Replicas, ", ")
		}
		all.Problems = append(all.Problems, problem.Problem)
	}
	return replicas.highlight(v.terminal, "STATE") + "\n" + v.single(all)
}

func (v statusView) sources(sources []watch.SourceStatus) string {
	t := newTable("SOURCE", "STATE", "AGE", "SERVICES", "INSTANCES", "NODES")
	for _, s := range sources {
		state, c := admin.SourceState(s), green
		if s.Error != "" {
			c = red
		} else if !s.Ready || s.Restored || s.Held > 0 {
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
		t.add(c, s.Name, state, age, strconv.Itoa(s.Services), strconv.Itoa(s.Instances), strconv.Itoa(s.Nodes))
	}
	return t.highlight(v.terminal, "STATE")
}

// proxyStates lists the states of a proxy, the most urgent first.
var proxyStates = []string{"rejected", "waiting", "syncing", "synced"}

// urgency ranks a proxy by how much it needs attention, from 0 for the most, and gives it a colour.
func urgency(p admin.Proxy) (rank int, c colour) {
	rank = slices.Index(proxyStates, p.State)
	switch {
	case p.State == "rejected":
		return rank, red
	case p.State != "synced" || p.Restart != nil:
		return rank, yellow
	}
	return len(proxyStates), green
}

// proxies lists the proxies, the most urgent first, and then says why any of them waits or needs a restart.
func (v statusView) proxies(all []admin.Proxy) string {
	if len(all) == 0 {
		return "No proxies are connected.\n"
	}
	shown := slices.SortedStableFunc(slices.Values(all), func(a, b admin.Proxy) int {
		first, _ := urgency(a)
		second, _ := urgency(b)
		return first - second
	})
	shown = shown[:min(len(shown), cmp.Or(v.maxProxies, len(shown)))]
	t := newTable("PROXY", "NODE", "KIND", "FOR", "ADDRESS", "VERSION", "PROTOCOL", "STATE", "REPLICA")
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
		t.add(c, p.ID, p.Node, p.Kind, cmp.Or(p.Gateway, p.Service), p.Address, p.ClientVersion, p.Protocol, state, p.Replica)
	}
	t.dropUnless(all[0].Replica != "", "REPLICA")
	text := t.highlight(v.terminal, "STATE")
	if hidden := len(all) - len(shown); hidden > 0 {
		text += fmt.Sprintf("(and %d more)\n", hidden)
	}
	return text + summarizeProxies(all) + details.String()
}

// summarizeProxies counts the proxies by state and by Envoy version, in one line.
func summarizeProxies(proxies []admin.Proxy) string {
	states, versions, restarts := map[string]int{}, map[string]int{}, 0
	for _, p := range proxies {
		states[p.State]++
		if p.Restart != nil {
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

// describeChanges lists the settings that a restart would change, one to a line.
func describeChanges(changes []bootstrap.Change, indent string) string {
	var text strings.Builder
	for _, c := range changes {
		text.WriteString(indent + printable(c.Setting+": "+cmp.Or(c.Old, "(unset)")+" -> "+cmp.Or(c.New, "(unset)")) + "\n")
	}
	return text.String()
}
