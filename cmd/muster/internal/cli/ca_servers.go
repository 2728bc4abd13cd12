package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/publish"
	"github.com/muster/muster/internal/ca"
)

func caIssueCommand() *cobra.Command {
	return withCA(&cobra.Command{
		Use:   "issue [NAME...]",
		Short: "Issue the xDS servers' certificate, as xds.pem and xds.key in the CA's folder",
		Long: `Issue the xDS servers' certificate, as xds.pem and xds.key in the CA's folder.

Each NAME is a DNS name or an IP. The default is the names of the certificate that is replaced, or else ` + ca.XDSName + `.`,
		Example: "  muster ca issue --ca-dir /etc/muster/ca muster.internal 10.0.0.1 10.0.0.2",
		Args:    cobra.ArbitraryArgs,
	}, func(_ *cobra.Command, c config.CA, names []string) (string, error) {
		if err := checkServerNames(names); err != nil {
			return "", err
		}
		names, err := c.Folder().IssueXDS(names, time.Now())
		certificate, key := c.Folder().XDSPaths()
		return fmt.Sprintf("Issued a certificate for %s. Give muster serve --tls-cert %s --tls-key %s, and proxies a copy of roots.pem as --xds-ca.",
			strings.Join(names, ", "), certificate, key), err
	})
}

func checkServerNames(names []string) error {
	for _, name := range names {
		if err := ca.CheckServerName(name); err != nil {
			return config.Usagef("%w", err)
		}
	}
	return nil
}

// publishTimeout bounds all of the command's few requests to Nomad.
const publishTimeout = time.Minute

func caPublishCommand() *cobra.Command {
	var options publish.Options
	command := withCA(&cobra.Command{
		Use:   "publish",
		Short: "Give the CA, an xDS certificate and an admin token to replicas in Nomad, and the roots to proxies",
		Long: `Write the Nomad variables that the job in examples/nomad reads: for the replicas alone the CA, a certificate
for xDS and the admin API's token, and for every proxy the roots. Run it again after each step of a rotation.

Nomad is reached as by its own commands, through NOMAD_ADDR, NOMAD_TOKEN and the like. NOMAD_NAMESPACE is
not read, since it may name a namespace whose jobs must not have the keys.`,
		Example: "  muster ca publish --ca-dir ca --https-name '*.example.com'",
	}, func(command *cobra.Command, c config.CA, _ []string) (string, error) {
		if err := checkServerNames(options.HTTPSNames); err != nil {
			return "", err
		}
		for _, namespace := range append([]string{options.Namespace}, options.JobNamespaces...) {
			if namespace == "" || namespace == api.AllNamespacesNamespace {
				return "", config.Usagef("%q is not the name of a namespace", namespace)
			}
		}
		nomad, err := api.NewClient(api.DefaultConfig())
		if err != nil {
			return "", err
		}
		ctx, cancel := context.WithTimeout(command.Context(), publishTimeout)
		defer cancel()
		options.Folder = c.Folder()
		written, err := publish.Nomad(ctx, nomad.Variables(), options, time.Now())
		var report strings.Builder
		for _, w := range written {
			verdict := "is up to date"
			if w.Changed {
				verdict = "was written"
			}
			fmt.Fprintf(&report, "The variable %s in the namespace %s %s.\n", w.Path, w.Namespace, verdict)
		}
		_, printErr := fmt.Fprint(command.OutOrStdout(), report.String())
		return "The admin API's token is in " + options.AdminTokenPath() + ".", cmp.Or(err, printErr)
	})
	flags := command.Flags()
	flags.StringSliceVar(&options.HTTPSNames, "https-name", nil, "also issue the gateways a certificate for these names: a list of `NAME`")
	flags.StringVar(&options.Namespace, "namespace", api.DefaultNamespace, "the replicas run in the namespace `NAME`")
	flags.StringSliceVar(&options.JobNamespaces, "job-namespace", nil, "also give the roots to the proxies in these namespaces: a list of `NAME`")
	flags.BoolVar(&options.Force, "force", false, "replace a CA that this folder does not trust, which cuts the mesh until every proxy has a new leaf")
	return command
}
