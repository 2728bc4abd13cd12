package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
)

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
		source, err := inspector(command, c)
		if err != nil {
			return err
		}
		endpoints, err := source.Endpoints(command.Context(), strings.Join(args, ""))
		if err != nil {
			return err
		}
		return printResult(command, endpoints, asJSON, terminal.endpoints)
	})
	command.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	return command
}

// endpoints lists instances in a table.
func (terminal) endpoints(endpoints []admin.Endpoint) string {
	if len(endpoints) == 0 {
		return "No instances.\n"
	}
	t := newTable("SERVICE", "SOURCE", "ID", "NODE", "ADDRESS", "HEALTH", "SERVING", "REASON")
	for _, e := range endpoints {
		address, serving := "", servingCell(e.Serving, e.Standby)
		if e.Address != "" {
			address = catalog.Address{Host: e.Address, Port: e.Port}.String()
		}
		if e.Serving && e.CheckedByEnvoy {
			serving += ", checked by Envoy at " + catalog.Address{Host: e.CheckAddress, Port: e.CheckPort}.String()
		}
		service := catalog.ServiceName{Namespace: e.Namespace, Name: e.Service}.String()
		t.add(plain, service, e.Source, e.ID, e.Node, address, string(e.Health), serving, e.Reason)
		for _, m := range e.Backends {
			// A membership that only repeats the instance's own verdict would double the table.
			if m.Address != e.Address || m.Port != e.Port || m.Serving != e.Serving {
				address := catalog.Address{Host: m.Address, Port: m.Port}.String()
				reason := "as " + m.Backend + " on gateway " + m.Gateway + ": " + m.Reason
				t.add(plain, service, e.Source, e.ID, e.Node, address, string(e.Health), yesOrNo(m.Serving), reason)
			}
		}
	}
	t.dropUnless(slices.ContainsFunc(endpoints, func(e admin.Endpoint) bool { return e.Source != endpoints[0].Source }), "SOURCE")
	return t.String()
}
