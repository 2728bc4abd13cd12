package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/deploy"
	"github.com/muster/muster/cmd/muster/internal/deploy/jobvars"
	"github.com/muster/muster/cmd/muster/internal/launch/inject"
)

// variableFlags are the flags that give a Nomad job its input variables.
type variableFlags struct{ pairs, files []string }

func (v *variableFlags) add(flags *pflag.FlagSet) {
	flags.StringArrayVar(&v.pairs, "var", nil, "a job's variable has this value: `NAME=VALUE`; it can be repeated")
	flags.StringArrayVar(&v.files, "var-file", nil, "a job's variables have the values in `FILE`, HCL or JSON; it can be repeated")
}

func (v *variableFlags) read() (*jobvars.Set, error) { return jobvars.Read(v.pairs, v.files) }

// injectFlags are the flags of inject.
type injectFlags struct {
	loader    *config.Loader
	variables variableFlags
	tasks     taskFlags
	output    documentOutput
}

func injectCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "inject JOB",
		Short: "Add the tasks of its sidecars or its gateway to a Nomad job",
		Long: `Add the tasks of its sidecars or its gateway to a Nomad job, and write the job as JSON.

JOB is a file of HCL or JSON, and - is standard input. Nomad parses HCL, at --nomad or NOMAD_ADDR.
A group gets a sidecar if one of its services has a tag muster.sidecar.port or muster.upstream.NAME.
It gets a gateway if its meta has muster_gateway, or with --gateway if it asks for no sidecar.
A service with a gateway block, or of the kind api-gateway, gets Muster's task in place of Nomad's.

Unless --xds-addr is given, the tasks find the servers as the Nomad service muster-xds, and verify
them with the item xds_ca of the Nomad variable nomad/jobs.`,
		Example: `  muster inject web.nomad.hcl | nomad job run -json -
  muster inject --var version=2 --var-file production.hcl web.nomad.hcl | nomad job plan -json -
  muster inject --gateway edge --muster-image registry.example.test/muster:1 gateway.nomad.hcl`,
		Args: cobra.ExactArgs(1),
	}
	flags := command.Flags()
	i := &injectFlags{loader: config.NewLoader(flags, proxyGroups)}
	i.variables.add(flags)
	i.tasks.add(flags, "")
	flags.Uint32Var(&i.tasks.memoryMiB, "envoy-memory", defaultEnvoyMemoryMiB, "Envoy's task has `MIB` of memory")
	flags.StringVarP(&i.output.path, "output", "o", "", "write to `FILE`, not to standard output")
	return withRun(command, i.run)
}

func (i *injectFlags) run(command *cobra.Command, args []string) error {
	c, err := i.loader.Load()
	if err != nil && !errors.Is(err, config.ErrNoProxy) {
		return err
	}
	if c.Proxy.ID != "" {
		return config.Usagef("--proxy-id names one instance's sidecar, and a job has many: give --sidecar-for SERVICE, or nothing")
	}
	if c.GatewayKind != "" {
		return config.Usagef("--gateway-kind is not needed: the job's services say which of them are Consul's gateways")
	}
	namesServers := i.loader.NamesXDSServers(c)
	if !namesServers && i.tasks.service == "" {
		i.tasks.service = defaultXDSService
	}
	proxy, err := i.tasks.proxy(command.Context(), c, namesServers)
	if err != nil {
		return err
	}
	variables, err := i.variables.read()
	if err != nil {
		return err
	}
	job, err := deploy.ReadJob(command.Context(), c.Nomad.Options, args[0], variables)
	if err != nil {
		return err
	}
	result, err := inject.Job(job.JSON, proxy)
	if err != nil {
		return fmt.Errorf("%s: %w", job.Name, err)
	}
	for _, warning := range result.Warnings {
		command.PrintErrln("muster: warning:", warning)
	}
	// A job may have secrets in its variables.
	return i.output.write(command, result.JSON, privateMode)
}
