package cli

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

const (
	defaultEnvoyMemoryMiB = 256
	defaultXDSService     = "muster-xds"
	// sharedVariable is the one Nomad variable that every job of a namespace may read with no policy.
	sharedVariable = "nomad/jobs"
)

// taskFlags are the flags that shape a proxy's Nomad tasks, for inject and for bootstrap --format nomad.
type taskFlags struct {
	musterImage, driver, user, readyPort string
	metricsPort                          string
	service, caVariable, audience        string
	startTimeout                         time.Duration
	memoryMiB                            uint32
}

// add adds all the flags but --envoy-memory, with a prefix to the help of each.
func (t *taskFlags) add(flags *pflag.FlagSet, prefix string) {
	flags.StringVar(&t.musterImage, "muster-image", "muster:local", prefix+"Muster's own `IMAGE`")
	flags.StringVar(&t.driver, "nomad-driver", "", prefix+"`docker|podman|raw_exec` (default docker)")
	flags.StringVar(&t.user, "nomad-user", "", prefix+"the containers run as `USER` (default "+launcher.EnvoyUser+")")
	flags.StringVar(&t.readyPort, "nomad-ready-port", "", prefix+"Nomad checks Envoy's readiness on the group's port with this `LABEL`")
	flags.StringVar(&t.metricsPort, "nomad-metrics-port", "", prefix+"Envoy answers GET /metrics on the group's port with this `LABEL`")
	flags.StringVar(&t.service, "xds-service", "",
		prefix+"find the xDS servers as the Nomad service `NAME`, or NAMESPACE/NAME (for inject, default "+defaultXDSService+")")
	flags.StringVar(&t.caVariable, "xds-ca-variable", "",
		prefix+"their CA is the item xds_ca of the Nomad variable `NAME`, or none (with --xds-service, default "+sharedVariable+")")
	flags.StringVar(&t.audience, "audience", "muster", prefix+"the workload identity is for the audience `NAME`, or none for no identity")
	flags.DurationVar(&t.startTimeout, "start-timeout", defaultStartTimeout,
		prefix+"the application waits up to `DURATION` for its sidecar, or with 0 not at all")
}

// proxy describes the proxy that the flags and the settings ask for. It reads no catalog: the job is not placed yet, so it
// has no node and no registration. The driver and the user stay empty unless they were given.
func (t *taskFlags) proxy(ctx context.Context, c *config.Config, namesServers bool) (p launcher.NomadProxy, err error) {
	if t.service != "" && namesServers {
		return p, config.Usagef("--xds-service and --xds-addr both say where the servers are: give one")
	}
	if t.startTimeout < 0 {
		return p, config.Usagef("--start-timeout: want a duration from 0s")
	}
	c.Proxy.Allocation, c.Proxy.Node = "any", ""
	options, err := givenOptions(ctx, c)
	if err != nil {
		return p, err
	}
	p = launcher.NomadProxy{
		Driver: launcher.Driver(t.driver), Muster: t.musterImage, Envoy: c.Envoy.Path, User: t.user,
		MemoryMiB: cmp.Or(t.memoryMiB, defaultEnvoyMemoryMiB),
		Identity:  c.Proxy, GatewayKind: c.GatewayKind, Protocol: options.Protocol, AdminAddress: options.AdminAddress, MetricsAddress: options.MetricsAddress,
		Flags: slices.Concat(launcher.Flag("region", options.Region), launcher.Flag("zone", options.Zone),
			launcher.Flag("metrics-advertise-addr", options.MetricsAdvertised)),
		StartTimeout: t.startTimeout, DrainTime: c.Envoy.DrainBound(), StopTimeout: envoy.StopTimeout(c.Envoy.DrainBound()),
		ReadyAddress: netip.AddrPort(c.Envoy.ReadyAddr), ReadyPort: t.readyPort, MetricsPort: t.metricsPort,
	}
	if p.Fixed, err = explicitLaunch(options); err != nil {
		return p, err
	}
	if err := t.addServers(&p, c, options.Servers); err != nil {
		return p, err
	}
	if p.Driver != launcher.RawExecDriver {
		p.EnvoyVersion = bootstrap.VersionOrDefault(c.EnvoyVersion(ctx))
		return p, nil
	}
	p.Envoy = cmp.Or(p.Envoy, "envoy")
	if strings.ContainsRune(p.Envoy, filepath.Separator) {
		if p.Envoy, err = filepath.Abs(p.Envoy); err != nil {
			return p, err
		}
	}
	p.Muster, err = os.Executable()
	return p, err
}

// addServers says where the servers are, and gives the proxy its credentials. Paths are passed on as they are, since they are
// the task's. A proxy that is given no credential gets a workload identity, if that could be sent in private.
func (t *taskFlags) addServers(p *launcher.NomadProxy, c *config.Config, servers []string) error {
	given := c.Envoy.XDS
	p.Servers, p.ServerList, p.ServerService, p.CAVariable = servers, c.XDSList, t.service, t.caVariable
	switch {
	case t.caVariable == "none":
		p.CAVariable = ""
	case t.caVariable != "" && given.CAFile != "":
		return config.Usagef("--xds-ca-variable and --xds-ca both name the servers' CA: give one")
	case t.service != "" && given.CAFile == "":
		p.CAVariable = cmp.Or(t.caVariable, sharedVariable)
	}
	// These are the settings as the task will have them, but for the names of its files.
	inTask := *c
	inTask.XDSList, inTask.Envoy.XDS.CAFile = cmp.Or(c.XDSList, t.service), cmp.Or(given.CAFile, p.CAVariable)
	upstream, err := xdsUpstream(&inTask)
	if upstream.TLS.CAFile != "" {
		p.Flags = append(p.Flags, launcher.Flag("xds-server-name", cmp.Or(given.ServerName, catalog.ParseServiceName(t.service, "").Name))...)
	}
	p.FileFlags = slices.Concat(
		launcher.Flag("xds-ca", given.CAFile), launcher.Flag("xds-cert", given.CertFile),
		launcher.Flag("xds-key", given.KeyFile), launcher.Flag("token-file", given.TokenFile),
	)
	if given.TokenFile == "" && given.CertFile == "" && t.audience != "none" && upstream.CheckPrivate() == nil {
		p.Audience = t.audience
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
