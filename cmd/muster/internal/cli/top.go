package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// topRedraw is the pause between two views on a terminal, and topRepeat that between two in a pipe.
	topRedraw = 2 * time.Second
	topRepeat = 5 * time.Second
)

type topFlags struct {
	asJSON, watch, once bool
	window              time.Duration
}

func topCommand() *cobra.Command {
	var f topFlags
	command := withConfig(&cobra.Command{
		Use:   "top [SERVICE]",
		Short: "Show request rates, errors and latency by service, or by instance and caller for one service",
		Long: `Show what proxies report: by service, or for one service by instance and by caller. Those with errors come first.
On a terminal the view stays up to date until it is interrupted. Elsewhere, and with --json, it is written once.`,
		Example: `  muster top
  muster top api --window 5m
  muster top --admin-addr muster-1.internal:18001,muster-2.internal:18001 --json`,
		Args: cobra.MaximumNArgs(1),
	}, config.Client, f.run)
	flags := command.Flags()
	flags.BoolVar(&f.asJSON, "json", false, "write JSON")
	flags.BoolVarP(&f.watch, "watch", "w", false, "keep writing it, even into a pipe or as JSON")
	flags.BoolVar(&f.once, "once", false, "write it once, even on a terminal")
	flags.DurationVar(&f.window, "window", traffic.DefaultWindow, "count the requests of the last `DURATION`, from 30s to 15m")
	return command
}

func (f *topFlags) run(command *cobra.Command, c *config.Config, args []string) error {
	switch {
	case f.window < traffic.Step || f.window > traffic.Retention:
		return config.Usagef("--window %s is not from 30s to 15m", f.window)
	case f.watch && f.once:
		return config.Usagef("give --watch or --once, and not both")
	}
	fetch := func(ctx context.Context) (topView, error) {
		replicas, err := adminReplicas(ctx, c)
		if err != nil {
			return topView{}, err
		}
		reported, err := replicas.Traffic(ctx, traffic.Query{Window: f.window, Service: strings.Join(args, "")})
		return newTopView(reported), err
	}
	// A first question that fails is a mistake more often than an outage, so only later ones are tried again.
	view, err := fetch(command.Context())
	if err != nil {
		return err
	}
	if isScreen := terminalOf(command.OutOrStdout()).rows > 0 && !f.asJSON; f.once || !isScreen && !f.watch {
		return printResult(command, view, f.asJSON, terminal.top)
	}
	for ctx, failure := command.Context(), error(nil); ctx.Err() == nil; view, failure = fetch(ctx) {
		pause, err := f.show(command, view, failure)
		if err != nil {
			return err
		}
		wakeup.Sleep(ctx, pause)
	}
	return nil
}

// show writes one view of many, or why there is none. It returns the pause until the next.
func (f *topFlags) show(command *cobra.Command, view topView, failure error) (pause time.Duration, err error) {
	out := command.OutOrStdout()
	screen, heading := terminalOf(out), time.Now().Format(time.DateTime)+"\n"
	switch redraws := screen.rows > 0 && !f.asJSON; {
	case redraws && failure != nil:
		_, err = io.WriteString(out, clearScreen+heading+screen.paint(red, "muster: "+printableLines(failure.Error()))+"\n")
		return topRedraw, err
	case redraws:
		_, err = io.WriteString(out, clearScreen+screen.fit(heading+screen.top(view), "(more with --once)"))
		return topRedraw, err
	case failure != nil:
		command.PrintErrln("muster: " + printableLines(failure.Error()))
	case f.asJSON:
		err = json.NewEncoder(out).Encode(view)
	default:
		_, err = io.WriteString(out, heading+terminal{}.top(view)+"\n")
	}
	return topRepeat, err
}

// topView is what muster top shows.
type topView struct {
	At            time.Time `json:"at"`
	WindowSeconds float64   `json:"window_seconds"`
	// Proxies counts those that are connected, and Reporting those of them that the numbers are from.
	Proxies    int      `json:"proxies"`
	Reporting  int      `json:"reporting"`
	Unanswered []string `json:"unanswered,omitempty"`
	// Services has those that had requests, or else the one that was asked about. Instances and Callers are that one's.
	Services  []topService  `json:"services"`
	Instances []topInstance `json:"instances,omitempty"`
	Callers   []topCaller   `json:"callers,omitempty"`

	coverage string
	// isOfOne says that one service was asked about.
	isOfOne bool
}

// topLoad is the requests of the window. Each latency is nil if no proxy has measured it.
type topLoad struct {
	Requests uint64   `json:"requests"`
	Errors   uint64   `json:"errors"`
	Rate     float64  `json:"requests_per_second"`
	P50      *float64 `json:"p50_seconds,omitempty"`
	P95      *float64 `json:"p95_seconds,omitempty"`
	P99      *float64 `json:"p99_seconds,omitempty"`
}

type topService struct {
	Service string `json:"service"`
	topLoad
	// Failure is why its requests fail, if some do now.
	Failure string `json:"failure,omitempty"`
}

type topInstance struct {
	ID      string `json:"id"`
	Node    string `json:"node"`
	Address string `json:"address"`
	// Known is false if no proxy has reported on it, so that its numbers say nothing.
	Known bool `json:"known"`
	topLoad
	Envoy explain.Verdict `json:"envoy"`
	// whyNone is the reason of an instance that gets no traffic.
	whyNone string
}

type topCaller struct {
	traffic.Caller
	topLoad
}

func newTopView(t admin.Traffic) topView {
	v := topView{
		At: t.At, WindowSeconds: t.WindowSeconds, Proxies: len(t.Proxies), Unanswered: t.Unanswered, Services: []topService{},
		coverage: t.Coverage(), isOfOne: t.Service != "",
	}
	for _, p := range t.Proxies {
		if p.Reporting {
			v.Reporting++
		}
	}
	failures := explain.OngoingFailures(t.Snapshot)
	for _, f := range t.Services() {
		if f.Requests > 0 && cmp.Or(t.Service, f.Service) == f.Service {
			v.Services = append(v.Services, topService{f.Service, loadOf(t.Snapshot, f.Counts), failures[f.Service]})
		}
	}
	for _, f := range t.Edges() {
		if f.Requests > 0 && f.Service == t.Service {
			v.Callers = append(v.Callers, topCaller{f.Caller, loadOf(t.Snapshot, f.Counts)})
		}
	}
	for _, m := range t.Members {
		seen, known := t.Instance(t.Service, m.Dialled...)
		instance := topInstance{ID: m.ID, Node: m.Node, Address: strings.Join(m.Dialled, ","), Known: known, topLoad: loadOf(t.Snapshot, seen.Counts), Envoy: m.Envoy}
		if len(m.Dialled) == 0 {
			instance.whyNone = m.Reason
		}
		v.Instances = append(v.Instances, instance)
	}
	slices.SortStableFunc(v.Services, func(a, b topService) int { return a.compare(b.topLoad) })
	slices.SortStableFunc(v.Callers, func(a, b topCaller) int { return a.compare(b.topLoad) })
	slices.SortStableFunc(v.Instances, func(a, b topInstance) int { return cmp.Or(b.Envoy.State.Compare(a.Envoy.State), a.compare(b.topLoad)) })
	return v
}

func loadOf(s traffic.Snapshot, c traffic.Counts) topLoad {
	seconds := func(quantile float64) *float64 {
		if d, known := c.Latency.Quantile(quantile); known {
			return new(d.Seconds())
		}
		return nil
	}
	return topLoad{Requests: c.Requests, Errors: c.Errors, Rate: s.Rate(c), P50: seconds(0.5), P95: seconds(0.95), P99: seconds(0.99)}
}

// compare puts the most errors first, and then the most requests.
func (l topLoad) compare(other topLoad) int {
	return cmp.Or(cmp.Compare(other.Errors, l.Errors), cmp.Compare(other.Requests, l.Requests))
}
