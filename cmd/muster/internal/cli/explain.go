package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/internal/explain"
)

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
	var source admin.Inspector = admin.NewClient(c.AdminAddr, c.AdminTokenFile)
	if c.HasSource() {
		if f.question.IsURL() {
			c.ImplyFleet()
		}
		s, err := readSources(command.Context(), c)
		if err != nil {
			return err
		}
		source = s
	}
	answer, err := source.Explain(command.Context(), f.question)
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
