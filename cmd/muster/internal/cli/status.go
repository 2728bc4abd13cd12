package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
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
  muster status --admin-addr nomad://muster-admin --admin-token-file admin.token
  muster status --admin-addr muster-1.internal:18001,muster-2.internal:18001 --json`,
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		if len(c.AdminAddrs()) > 1 || c.AdminService.Name != "" {
			return showStatus(command, flags, terminal.mergedStatus, func(ctx context.Context) (admin.MergedStatus, error) {
				addresses, err := adminAddrs(ctx, c)
				if err != nil {
					return admin.MergedStatus{}, err
				}
				return admin.MergeStatus(ctx, addresses, c.AdminTokenFile)
			})
		}
		return showStatus(command, flags, terminal.status, admin.NewClient(c.AdminAddr, c.AdminTokenFile).Status)
	})
	command.Flags().BoolVar(&flags.asJSON, "json", false, "write JSON")
	command.Flags().BoolVarP(&flags.watch, "watch", "w", false, "keep it up to date until interrupted")
	return command
}

type statusFlags struct{ asJSON, watch bool }

// fetcher asks for a status. S is that of one server, or of several.
type fetcher[S any] = func(context.Context) (S, error)

// showStatus prints a status once, or with --watch again and again.
func showStatus[S any](command *cobra.Command, f statusFlags, describe func(terminal, S) string, fetch fetcher[S]) error {
	if f.watch {
		return watchStatus(command, f.asJSON, describe, fetch)
	}
	status, err := fetch(command.Context())
	if err != nil {
		return err
	}
	return printResult(command, status, f.asJSON, describe)
}

// status describes one server.
func (t terminal) status(s admin.Status) string {
	return t.sources(s.Sources) + "\n" + t.proxies(s.Proxies) + "\n" + t.certificates(s.Certificates) + t.overrides(s.Overrides, s.Waiting) + t.problems(s.Problems)
}

// mergedStatus describes several replicas.
func (t terminal) mergedStatus(status admin.MergedStatus) string {
	replicas, up := newTable("REPLICA", "STATE", "PROXIES"), 0
	for _, replica := range status.Replicas {
		if replica.Error != "" {
			replicas.add(red, replica.Address, "down", "")
			continue
		}
		replicas.add(green, replica.Address, "up", strconv.Itoa(replica.Proxies))
		up++
	}
	all := admin.Status{Proxies: status.Proxies, Certificates: status.Certificates, Overrides: status.Overrides, Waiting: status.Waiting}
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
	return replicas.highlight(t, "STATE") + "\n" + t.status(all)
}

func (t terminal) sources(sources []watch.SourceStatus) string {
	list := newTable("SOURCE", "STATE", "AGE", "SERVICES", "INSTANCES", "NODES")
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
		list.add(c, s.Name, state, age, strconv.Itoa(s.Services), strconv.Itoa(s.Instances), strconv.Itoa(s.Nodes))
	}
	return list.highlight(t, "STATE")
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
func (t terminal) proxies(all []admin.Proxy) string {
	if len(all) == 0 {
		return "No proxies are connected.\n"
	}
	shown := slices.SortedStableFunc(slices.Values(all), func(a, b admin.Proxy) int {
		first, _ := urgency(a)
		second, _ := urgency(b)
		return first - second
	})
	shown = shown[:min(len(shown), cmp.Or(t.maxProxies, len(shown)))]
	list := newTable("PROXY", "NODE", "KIND", "FOR", "ADDRESS", "VERSION", "PROTOCOL", "STATE", "REPLICA")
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
		list.add(c, p.ID, p.Node, p.Kind, cmp.Or(p.Gateway, p.Service), p.Address, p.ClientVersion, p.Protocol, state, p.Replica)
	}
	list.dropUnless(all[0].Replica != "", "REPLICA")
	text := list.highlight(t, "STATE")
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

var clearScreen = ownEscape + "[H" + ownEscape + "[2J"

// ages matches the fields of a status that change with time alone.
var ages = regexp.MustCompile(`"(age_seconds|updated_at)":[^,}]*`)

// watchStatus is status --watch. It redraws a terminal each second; elsewhere it writes the status again when more than an
// age has changed. It carries on while the server does not answer.
func watchStatus[S any](command *cobra.Command, asJSON bool, describe func(terminal, S) string, fetch fetcher[S]) error {
	ctx, out, last := command.Context(), command.OutOrStdout(), ""
	for ticks := time.Tick(time.Second); ; {
		status, failure := fetch(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how it ends.
		}
		document, err := json.Marshal(status)
		if err != nil {
			return err
		}
		screen, heading := terminalOf(out), time.Now().Format(time.DateTime)+"\n"
		current, message := ages.ReplaceAllString(string(document), ""), ""
		if failure != nil {
			current, message = failure.Error(), "muster: "+printableLines(failure.Error())
		}
		switch redraws := screen.rows > 0 && !asJSON; {
		case redraws && failure != nil:
			_, err = io.WriteString(out, clearScreen+heading+screen.paint(red, message)+"\n")
		case redraws:
			screen.maxProxies = max(1, screen.rows/3)
			_, err = io.WriteString(out, clearScreen+screen.fit(heading+describe(screen, status), "(more without --watch)"))
		case current == last:
		case failure != nil:
			command.PrintErrln(message)
		case asJSON:
			_, err = out.Write(append(document, '\n'))
		default:
			_, err = io.WriteString(out, heading+describe(terminal{}, status)+"\n")
		}
		if err != nil {
			return err
		}
		last = current
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
