package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/explain"
)

// inspectGroups are the flags of the commands that ask either the sources or a server.
const inspectGroups = config.Sources | config.Rules | config.Client | config.ImplyFleet

// inspector returns the catalog that the sources give, if there are any, and otherwise a client of the server.
func inspector(command *cobra.Command, c *config.Config) (admin.Inspector, error) {
	if !c.HasSource() {
		return adminClient(command.Context(), c)
	}
	s, err := readSources(command.Context(), c)
	if err != nil {
		return nil, err
	}
	if count := len(s.Problems()); count > 0 && c.Verbosity.Enabled(zapcore.WarnLevel) {
		command.PrintErrf("muster: the catalog has %s; muster check lists each\n", plural(count, "problem"))
	}
	return s, nil
}

func renderCommand() *cobra.Command {
	output := documentOutput{formats: []string{"json", "yaml"}}
	var static bool
	command := withConfig(&cobra.Command{
		Use:   "render",
		Short: "Show the xDS resources of one proxy",
		Long:  "Show the xDS resources of one proxy: from the sources if any are given, and otherwise from the running server.",
		Example: `  muster render --sidecar-for web-1
  muster render --file catalog.yaml --gateway edge=127.0.0.1:8080 --static -o envoy.json`,
	}, inspectGroups|config.Identity, func(command *cobra.Command, c *config.Config, _ []string) error {
		if err := output.validate(); err != nil {
			return err
		}
		source, err := inspector(command, c)
		if err != nil {
			return err
		}
		resources, err := source.Render(command.Context(), c.Proxy)
		if err != nil {
			return err
		}
		document, err := renderJSON(resources, static)
		if err != nil {
			return err
		}
		return output.write(command, document, keepMode)
	})
	command.Flags().BoolVar(&static, "static", false, "write an Envoy configuration that needs no server")
	output.addFlags(command)
	return command
}

// renderJSON encodes the resources as they are, or with static as a bootstrap that needs no server.
func renderJSON(resources *render.Document, static bool) ([]byte, error) {
	if !static {
		return marshalJSON(resources)
	}
	standalone, err := resources.Static()
	if err != nil {
		return nil, err
	}
	return envoyconf.JSON(standalone)
}

func endpointsCommand() *cobra.Command {
	var asJSON bool
	command := withConfig(&cobra.Command{
		Use:   "endpoints [SERVICE]",
		Short: "List instances, their chosen addresses, and whether and why they get traffic",
		Long:  "List instances: from the sources if any are given, and otherwise from the running server.",
		Example: `  muster endpoints api
  muster endpoints --consul 127.0.0.1:8500 --json`,
		Args: cobra.MaximumNArgs(1),
	}, inspectGroups, func(command *cobra.Command, c *config.Config, args []string) error {
		endpoints, err := listEndpoints(command, c, strings.Join(args, ""))
		if err != nil {
			return err
		}
		return printResult(command, endpoints, asJSON, terminal.endpoints)
	})
	command.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	return command
}

// listEndpoints asks the sources if there are any, and otherwise every replica.
func listEndpoints(command *cobra.Command, c *config.Config, service string) ([]admin.Endpoint, error) {
	if c.HasSource() {
		source, err := inspector(command, c)
		if err != nil {
			return nil, err
		}
		return source.Endpoints(command.Context(), service)
	}
	replicas, err := adminReplicas(command.Context(), c)
	if err != nil {
		return nil, err
	}
	endpoints, unanswered, err := replicas.Endpoints(command.Context(), service)
	if len(unanswered) > 0 {
		command.PrintErrln("muster: " + admin.LeftOut(unanswered))
	}
	return endpoints, err
}

// endpoints lists instances in a table. It has columns for traffic once a proxy has reported on any.
func (terminal) endpoints(endpoints []admin.Endpoint) string {
	if len(endpoints) == 0 {
		return "No instances.\n"
	}
	t := newTable("SERVICE", "SOURCE", "ID", "NODE", "ADDRESS", "HEALTH", "SERVING", "REQUESTS", "ERRORS", "ENVOY", "REASON")
	for _, e := range endpoints {
		address, serving := "", servingCell(e.Serving, e.Standby)
		if e.Address != "" {
			address = catalog.Address{Host: e.Address, Port: e.Port}.String()
		}
		if e.Serving && e.CheckedByEnvoy {
			serving += ", checked by Envoy at " + catalog.Address{Host: e.CheckAddress, Port: e.CheckPort}.String()
		}
		service := catalog.ServiceName{Namespace: e.Namespace, Name: e.Service}.String()
		// The traffic of an instance that serves only in backends goes in the row of the first.
		requests, errors := trafficCells(e.Traffic)
		own, inBackend := []string{requests, errors, verdictCell(e.Envoy)}, make([]string, 3)
		if !e.Serving && slices.ContainsFunc(e.Backends, func(m admin.Membership) bool { return m.Serving }) {
			own, inBackend = inBackend, own
		}
		t.add(plain, service, e.Source, e.ID, e.Node, address, string(e.Health), serving, own[0], own[1], own[2], e.Reason)
		for _, m := range e.Backends {
			// A membership that only repeats the instance's own verdict would double the table.
			if m.Address != e.Address || m.Port != e.Port || m.Serving != e.Serving {
				address := catalog.Address{Host: m.Address, Port: m.Port}.String()
				reason := "as " + m.Backend + " on gateway " + m.Gateway + ": " + m.Reason
				t.add(plain, service, e.Source, e.ID, e.Node, address, string(e.Health), yesOrNo(m.Serving), inBackend[0], inBackend[1], inBackend[2], reason)
				clear(inBackend)
			}
		}
	}
	t.dropUnless(slices.ContainsFunc(endpoints, func(e admin.Endpoint) bool { return e.Source != endpoints[0].Source }), "SOURCE")
	dropTrafficUnless(slices.ContainsFunc(endpoints, func(e admin.Endpoint) bool { return isReported(e.Traffic, &e.Envoy) }), t)
	return t.String()
}

type explainFlags struct {
	question   explain.Question
	envoyAdmin string
	asJSON     bool
}

func explainCommand() *cobra.Command {
	var f explainFlags
	command := withConfig(&cobra.Command{
		Use:   "explain URL | SERVICE | CALLER SERVICE",
		Short: "Say which route and instances a request would meet, and why not the others",
		Long: `Say what becomes of a request for a URL, who gets a service's traffic, or whether one service may call another.
The answer comes from the sources if any are given, and otherwise from the running server. No request is sent.`,
		Example: `  muster explain https://shop.example.com/cart
  muster explain http://api.example.com/v2 -X POST -H 'X-Beta: yes' --client-ip 10.0.0.7
  muster explain tcp://gateway.example.com:5432
  muster explain api --envoy-admin-addr 127.0.0.1:9901
  muster explain web api --consul 127.0.0.1:8500`,
		Args: cobra.ArbitraryArgs,
	}, inspectGroups|config.SelectFleet, f.run)
	flags := command.Flags()
	flags.StringVarP(&f.question.Method, "method", "X", "", "the request's `METHOD` (default GET)")
	flags.StringArrayVarP(&f.question.Headers, "header", "H", nil, "a header of the request, as `'NAME: VALUE'` (repeatable)")
	flags.StringVar(&f.question.ClientIP, "client-ip", "", "the `IP` that connects to the gateway (default 192.0.2.1)")
	flags.StringVar(&f.question.Path, "path", "", "the `PATH` of a call between two services (default /)")
	flags.StringVar(&f.envoyAdmin, "envoy-admin-addr", "", "add the verdicts of the Envoy whose admin interface is at `ADDR`")
	flags.BoolVar(&f.asJSON, "json", false, "write JSON")
	return command
}

func (f *explainFlags) run(command *cobra.Command, c *config.Config, args []string) error {
	f.question.About, f.question.Gateway = args, c.Proxy.Gateway
	if err := f.question.Check(); err != nil {
		return config.Usagef("%w", err)
	}
	if f.envoyAdmin != "" {
		if err := new(config.EnvoyAdminAddress).UnmarshalText([]byte(f.envoyAdmin)); err != nil {
			return config.Usagef("--envoy-admin-addr: %w", err)
		}
	}
	answer, err := f.ask(command.Context(), c)
	if err != nil {
		return err
	}
	if f.envoyAdmin != "" {
		verdicts, err := envoy.Verdicts(command.Context(), f.envoyAdmin)
		if err != nil {
			return err
		}
		verdicts.AddTo(answer)
	}
	return printResult(command, answer, f.asJSON, terminal.answer)
}

// ask puts the question to the sources if there are any, and otherwise to every replica.
func (f *explainFlags) ask(ctx context.Context, c *config.Config) (*explain.Answer, error) {
	if !c.HasSource() {
		replicas, err := adminReplicas(ctx, c)
		if err != nil {
			return nil, err
		}
		return replicas.Explain(ctx, f.question)
	}
	if f.question.IsURL() {
		c.ImplyFleet()
	}
	source, err := readSources(ctx, c)
	if err != nil {
		return nil, err
	}
	return source.Explain(ctx, f.question)
}
