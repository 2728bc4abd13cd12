package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// bootstrapFlags are the flags that bootstrap has and run has not.
type bootstrapFlags struct {
	loader                            *config.Loader
	output                            documentOutput
	tasks                             taskFlags
	diff, bootstrapPath, nomadNetwork string
	descriptors                       uint32
}

func bootstrapCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "bootstrap",
		Short: "Write one proxy's Envoy bootstrap, or what launches it",
		Long: `Write one proxy's Envoy bootstrap, or what launches it. No server has to be running.

Given a source, the sidecar is looked up now, and one that is unknown or ambiguous is an error.
Without one, the server looks it up when Envoy connects.

Image, concurrency and log level each come from the first of: an explicit setting, --meta,
--meta-file, the meta of the proxy's node, the default.`,
		Example: `  muster bootstrap --sidecar-for web-1 --consul 127.0.0.1:8500 -o envoy.json
  muster bootstrap --gateway edge --node node1 --nomad 127.0.0.1:4646 --format docker
  muster bootstrap --diff envoy.json --consul 127.0.0.1:8500`,
	}
	flags := command.Flags()
	b := &bootstrapFlags{loader: config.NewLoader(flags, proxyGroups)}
	b.output.formats = []string{"json", "yaml", "launch", "docker", "systemd", "nomad"}
	b.output.addFlags(command)
	flags.StringVar(&b.bootstrapPath, "bootstrap-path", "/etc/envoy/bootstrap.json", "for --format launch: Envoy finds its bootstrap at `PATH`")
	b.tasks.add(flags, "for --format nomad: ")
	flags.StringVar(&b.nomadNetwork, "nomad-network", "bridge", "for --format nomad: the mode of the group's network, `bridge|host`")
	flags.Uint32Var(&b.descriptors, "envoy-descriptors", 0, "size the overload manager for an Envoy that may open `N` files")
	flags.Uint32Var(&b.tasks.memoryMiB, "envoy-memory", 0,
		"size the overload manager for an Envoy with `MIB` of memory (default: this machine's; for --format nomad, 256)")
	flags.StringVar(&b.diff, "diff", "", "list what a restart would change in the bootstrap in `FILE`; exit 1 if anything")
	command.MarkFlagsMutuallyExclusive("diff", "format")
	command.MarkFlagsMutuallyExclusive("diff", "output")
	return withRun(command, b.run)
}

// hasBootstrap reports whether the output has an Envoy bootstrap in it.
func (b *bootstrapFlags) hasBootstrap() bool {
	return !slices.Contains([]string{"launch", "systemd", "nomad"}, b.output.format)
}

func (b *bootstrapFlags) run(command *cobra.Command, _ []string) error {
	if err := b.output.validate(); err != nil {
		return err
	}
	sizesTask := b.output.format == "nomad" && b.descriptors == 0
	if max(b.descriptors, b.tasks.memoryMiB) > 0 && !b.hasBootstrap() && !sizesTask {
		return config.Usagef("--envoy-descriptors and --envoy-memory go into a bootstrap, and --format %s holds none", b.output.format)
	}
	diffs := command.Flags().Changed("diff")
	c, err := b.loader.Load()
	// The bootstrap of --diff names its own proxy, and so does a task's allocation.
	needsNoProxy := diffs || b.output.format == "nomad"
	switch {
	case err != nil && (!needsNoProxy || !errors.Is(err, config.ErrNoProxy)):
		return err
	case b.output.format == "nomad":
		return b.writeNomadTasks(command, c)
	case c.XDSList != "":
		return config.ErrListOnlyForRun
	case diffs:
		return diffBootstrap(command, c, b.diff)
	}
	return b.writePlan(command, c)
}

// writePlan writes any format but nomad: those that are for a proxy whose node is known.
func (b *bootstrapFlags) writePlan(command *cobra.Command, c *config.Config) (err error) {
	var sockets []string
	if b.output.format == "docker" {
		if sockets, err = makeSocketsAbsolute(c); err != nil {
			return err
		}
	}
	upstream, err := xdsUpstream(c)
	if err != nil {
		return err
	}
	options, err := proxyOptions(command.Context(), c, readSources)
	if err != nil {
		return err
	}
	// This command's own limits say nothing of Envoy's: it may run in a small container of its own.
	options.Descriptors, options.Memory = uint64(b.descriptors), cmp.Or(uint64(b.tasks.memoryMiB)<<20, capacity.MachineMemory())
	if b.hasBootstrap() {
		if err := embedCredentials(&options, upstream, c.Envoy.XDS.TokenFile); err != nil {
			return err
		}
	}
	plan, err := bootstrap.New(options)
	if err != nil {
		return err
	}
	envoy.WarnOfSkipped(command.ErrOrStderr(), plan)
	document, mode := []byte(plan.Bootstrap), keepMode
	if plan.Private {
		mode = privateMode
	}
	switch b.output.format {
	case "launch":
		document, err = marshalJSON(launchDocument{plan.Launch, plan.Launch.Args(b.bootstrapPath, nil), plan.Origins})
		mode = keepMode
	case "systemd":
		document, err = b.systemdUnit(c, plan, options.GatewayKind)
		mode = unitMode(c)
	case "docker":
		document, err = launcher.Docker(plan, sockets, options.TLS, options.IsGateway())
	}
	if err != nil {
		return err
	}
	return b.output.write(command, document, mode)
}

// launchDocument is the output of --format launch.
type launchDocument struct {
	bootstrap.Launch
	Args    []string          `json:"args"`
	Origins bootstrap.Origins `json:"origins"`
}

// makeSocketsAbsolute makes the paths of the sockets that Envoy shares with its host absolute, in c, and returns them.
func makeSocketsAbsolute(c *config.Config) (paths []string, err error) {
	addresses := []*netaddr.Address{(*netaddr.Address)(&c.Envoy.AdminAddr)}
	for i := range c.XDSAddrs {
		addresses = append(addresses, &c.XDSAddrs[i])
	}
	for _, address := range addresses {
		if address.Socket == "" || strings.HasPrefix(address.Socket, "@") {
			continue
		}
		if address.Socket, err = filepath.Abs(address.Socket); err != nil {
			return nil, err
		}
		paths = append(paths, address.Socket)
	}
	return paths, nil
}

// diffBootstrap is bootstrap --diff: it lists how the bootstrap in a file differs from one that would be written now.
func diffBootstrap(command *cobra.Command, c *config.Config, path string) error {
	node, err := readNode(path)
	if err != nil {
		return fmt.Errorf("--diff: %w", err)
	}
	record, err := bootstrap.ReadRecord(nodeid.LaunchRecord(node))
	if err != nil {
		return fmt.Errorf("--diff: %s: %w", path, err)
	}
	written, given := nodeid.Identity(node), c.Proxy
	if cmp.Or(given.ID, given.SidecarFor, given.Gateway) == "" {
		c.Proxy = written
	}
	c.Proxy.Node = cmp.Or(given.Node, written.Node)
	options, err := proxyOptions(command.Context(), c, readSources)
	if err != nil {
		return err
	}
	changes, err := record.Diff(options)
	if err != nil {
		return err
	}
	_, err = io.WriteString(command.OutOrStdout(), cmp.Or(describeChanges(changes, ""), "No changes.\n"))
	if err == nil && len(changes) > 0 {
		err = fmt.Errorf("a restart would make %s", plural(len(changes), "change"))
	}
	return err
}

// readNode decodes only the node of a bootstrap, whose other parts may name any extension.
func readNode(path string) (*corev3.Node, error) {
	data, err := filesize.Document.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var asJSON yamlfile.JSON
	if err := yamlfile.Decode(path, data, &asJSON); err != nil {
		return nil, err
	}
	var document struct {
		Node json.RawMessage `json:"node"`
	}
	node, lenient := &corev3.Node{}, protojson.UnmarshalOptions{DiscardUnknown: true}
	_ = json.Unmarshal([]byte(asJSON), &document) // Any JSON object fits.
	if err := lenient.Unmarshal(document.Node, node); err != nil {
		return nil, errors.New(path + " is not an Envoy bootstrap with a node")
	}
	return node, nil
}
