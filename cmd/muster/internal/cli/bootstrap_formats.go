package cli

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

// systemdUnit returns a unit that runs muster run with the flags and variables of this command.
func (b *bootstrapFlags) systemdUnit(c *config.Config, plan *bootstrap.Plan, kind catalog.GatewayKind) (_ []byte, err error) {
	unit := launcher.Unit{Name: "sidecar of " + cmp.Or(c.Proxy.SidecarFor, c.Proxy.ID, c.Proxy.Allocation)}
	if c.Proxy.Gateway != "" {
		unit.Name = "gateway " + c.Proxy.Gateway
	} else if kind != "" {
		unit.Name = string(kind) + " " + cmp.Or(c.Proxy.SidecarFor, c.Proxy.ID, c.Proxy.Allocation)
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

// writeNomadTasks writes the HCL of a proxy's tasks.
func (b *bootstrapFlags) writeNomadTasks(command *cobra.Command, c *config.Config) error {
	if b.nomadNetwork != "bridge" && b.nomadNetwork != "host" {
		return config.Usagef("--nomad-network: %q is not a network: want bridge or host", b.nomadNetwork)
	}
	proxy, err := b.tasks.proxy(command.Context(), c, b.loader.NamesXDSServers(c))
	if err != nil {
		return err
	}
	if proxy.GatewayKind != "" {
		// A workload identity does not prove a service in Consul.
		proxy.ReplacesNomads, proxy.User, proxy.Audience = proxy.Identity.SidecarFor != "", cmp.Or(proxy.User, launcher.ConsulGatewayUser), ""
	}
	proxy.Driver, proxy.User = cmp.Or(proxy.Driver, launcher.DockerDriver), cmp.Or(proxy.User, launcher.EnvoyUser)
	proxy.HostNetwork = b.nomadNetwork == "host"
	document, err := proxy.HCL()
	if err != nil {
		return config.Usagef("%w", err)
	}
	return b.output.write(command, document, keepMode)
}
