package cli

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

// systemdUnit returns a unit that runs muster run with the flags and variables of this command.
func (b *bootstrapFlags) systemdUnit(c *config.Config, plan *bootstrap.Plan) (_ []byte, err error) {
	unit := launcher.Unit{Name: "sidecar of " + cmp.Or(c.Proxy.SidecarFor, c.Proxy.ID, c.Proxy.Allocation)}
	if c.Proxy.Gateway != "" {
		unit.Name = "gateway " + c.Proxy.Gateway
	}
	unit.StopTimeout = envoy.StopTimeout(c.Envoy.DrainBound())
	unit.Flags, unit.Variables = b.loader.Given()
	if unit.Program, err = os.Executable(); err != nil {
		return nil, err
	}
	if unit.Folder, err = os.Getwd(); err != nil {
		return nil, err
	}
	return launcher.Systemd(unit, plan)
}

// unitMode returns the unit's file mode, which is private if the address of a source, which the unit may repeat, has a
// password.
func unitMode(c *config.Config) os.FileMode {
	addresses := slices.Concat(slices.Collect(maps.Values(c.SourceAddresses()))...)
	if slices.ContainsFunc(addresses, func(address string) bool { return strings.Contains(address, "@") }) {
		return privateMode
	}
	return keepMode
}

// writeNomadTasks writes the HCL of a proxy's tasks. It reads no catalog: the job is not placed yet, so it has no node and
// no registration.
func (b *bootstrapFlags) writeNomadTasks(command *cobra.Command, c *config.Config) error {
	c.Proxy.Allocation, c.Proxy.Node = "any", ""
	options, err := givenOptions(command.Context(), c)
	if err != nil {
		return err
	}
	tasks := launcher.Tasks{Driver: launcher.Driver(b.nomadDriver), Muster: b.musterImage, Proxy: c.Proxy, Servers: options.Servers}
	tasks.ReadyAddress, tasks.ReadyPort = netip.AddrPort(c.Envoy.ReadyAddr), b.nomadReadyPort
	tasks.DrainTime = c.Envoy.DrainBound()
	tasks.StopTimeout = envoy.StopTimeout(tasks.DrainTime)
	if tasks.Fixed, err = explicitLaunch(options); err != nil {
		return err
	}
	tasks.Flags = slices.Concat(
		launcher.Flag("xds-protocol", string(options.Protocol)), launcher.Flag("envoy-admin-addr", options.AdminAddress),
		launcher.Flag("region", options.Region), launcher.Flag("zone", options.Zone), launcher.Flag("metrics-addr", options.MetricsAddress),
	)
	if err := b.addTaskCredentials(&tasks, c); err != nil {
		return err
	}
	if tasks.Driver == launcher.RawExecDriver {
		if tasks.Muster, err = os.Executable(); err != nil {
			return err
		}
		program := cmp.Or(c.Envoy.Path, "envoy")
		if strings.ContainsRune(program, filepath.Separator) {
			if program, err = filepath.Abs(program); err != nil {
				return err
			}
		}
		tasks.Flags = append(tasks.Flags, "--envoy="+program)
	}
	document, err := launcher.Nomad(tasks)
	if err != nil {
		return config.Usagef("%w", err)
	}
	return b.output.write(command, document, keepMode)
}

// addTaskCredentials gives the task its credentials. Paths are passed on as they are, since they are the task's. A task that
// is given no credential gets a workload identity, if that could be sent in private.
func (b *bootstrapFlags) addTaskCredentials(tasks *launcher.Tasks, c *config.Config) error {
	upstream, err := xdsUpstream(c)
	given := c.Envoy.XDS
	tasks.Flags = append(tasks.Flags, launcher.Flag("xds-server-name", given.ServerName)...)
	tasks.FileFlags = slices.Concat(
		launcher.Flag("xds-ca", given.CAFile), launcher.Flag("xds-cert", given.CertFile),
		launcher.Flag("xds-key", given.KeyFile), launcher.Flag("token-file", given.TokenFile),
	)
	if given.TokenFile == "" && given.CertFile == "" && b.audience != "none" && upstream.CheckPrivate() == nil {
		tasks.Audience = b.audience
	}
	return err
}

// explicitLaunch returns the launch settings that must beat node meta. In a task --meta stands for the node's own, so values
// from --meta and --meta-file have to become explicit there.
func explicitLaunch(options bootstrap.Options) (fixed bootstrap.Launch, err error) {
	// The default image is not used here, so it is no reason to ask for a version.
	unasked := options
	unasked.AskEnvoyVersion = nil
	launch, origins, err := bootstrap.Resolve(unasked)
	if origins.Image != bootstrap.Default {
		launch, origins, err = bootstrap.Resolve(options)
		fixed.Image = launch.Image
	}
	if origins.Concurrency != bootstrap.Default {
		fixed.Concurrency = launch.Concurrency
	}
	if origins.LogLevel != bootstrap.Default {
		fixed.LogLevel = launch.LogLevel
	}
	return fixed, err
}
