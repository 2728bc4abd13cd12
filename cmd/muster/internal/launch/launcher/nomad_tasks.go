package launcher

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

var generatedName = regexp.MustCompile(`^muster-(relay|((copy|wait)-)?(sidecar|proxy|gateway))(-|$)`)

// IsProxyTask reports whether a task is named as those of [NomadProxy.Additions] are.
func IsProxyTask(name string) bool { return generatedName.MatchString(name) }

// name is the part of the names of the tasks that says which proxy they run.
func (p NomadProxy) name() string {
	if p.GatewayKind != "" {
		return taskName(catalog.ProxyIdentity{Gateway: cmp.Or(p.Identity.SidecarFor, p.Identity.ID, string(p.GatewayKind))})
	}
	if p.Sole {
		return taskName(catalog.ProxyIdentity{})
	}
	return taskName(p.Identity)
}

// asksNomad reports whether the proxy reads Nomad, through its task's API socket.
func (p NomadProxy) asksNomad() bool { return p.ServerService+p.CAVariable+p.TokenVariable != "" }

// shortName is the most that the name of a task with an API socket should have. The socket's path has the client's data_dir,
// the task's name and 61 bytes more, and Nomad makes none if that is over 107.
const shortName = len("muster-gateway-abcd")

// runName names the task of muster run. A sidecar's is never shortened, since the Nomad source knows it by its name.
func (p NomadProxy) runName() string {
	name := "muster-" + p.name()
	if p.isGateway() && p.asksNomad() && len(name) > shortName {
		return "muster-gateway-" + shortDigest(name)
	}
	return name
}

func (p NomadProxy) relayName() string {
	if name := p.name(); name != "sidecar" {
		return "muster-relay-" + shortDigest(name)
	}
	return "muster-relay"
}

func shortDigest(text string) string {
	digest := sha256.Sum256([]byte(text))
	return hex.EncodeToString(digest[:2])
}

// hostTasks run the host's own programs: muster run, and for a sidecar the wait.
func (p NomadProxy) hostTasks() []Task {
	name := p.name()
	if !p.isGateway() {
		// The path is from the task's folder, since the whole of it may be too long for a socket.
		p.AdminAddress = cmp.Or(p.AdminAddress, "unix://../alloc/muster-"+name+".admin")
	}
	run := p.musterTask("Muster runs Envoy.", p.runName(),
		slices.Concat([]string{"run"}, p.runFlags(), p.readyFlag(), Flag("envoy", p.Envoy)))
	p.connect(&run)
	run.Resources = p.envoyResources()
	if p.isGateway() {
		return []Task{run}
	}
	run.Lifecycle = &Lifecycle{Hook: "prestart", Sidecar: true}
	return append([]Task{run}, p.waitTasks(run.Name)...)
}

// gatewayContainers run muster run in Envoy's image, from a copy that a prestart task makes.
func (p NomadProxy) gatewayContainers() []Task {
	name := p.name()
	program := "${NOMAD_ALLOC_DIR}/muster-" + name
	copier := p.musterTask("Envoy's image has no Muster, so this copies it into the allocation.", "muster-copy-"+name, []string{"copy", program})
	copier.Lifecycle = &Lifecycle{Hook: "prestart"}

	run := p.musterTask("Muster runs Envoy, in the image that the node names.", p.runName(),
		slices.Concat([]string{"run"}, p.runFlags(), p.readyFlag(), Flag("envoy", p.Envoy)))
	p.connect(&run)
	run.Config.Image, run.Config.Entrypoint, run.Resources = p.image(), []string{program}, p.envoyResources()
	return []Task{copier, run}
}

// sidecarContainers run Envoy and Muster's relay side by side, each in its own image. A sidecar cannot run from a copy of
// Muster as a gateway does: it has to be a prestart task, those all start at once, and a distroless image has no shell with
// which to wait for the copy.
func (p NomadProxy) sidecarContainers() ([]Task, error) {
	name := p.name()
	socket := "${NOMAD_ALLOC_DIR}/muster-" + name + ".xds"
	p.AdminAddress = cmp.Or(p.AdminAddress, "unix://${NOMAD_ALLOC_DIR}/muster-"+name+".admin")
	config, err := p.relayedBootstrap(socket)
	if err != nil {
		return nil, err
	}
	relay := p.musterTask("This connects Envoy to the xDS servers. At the end it drains Envoy, and stops it.", p.relayName(),
		slices.Concat([]string{"relay", "--socket=" + socket}, p.runFlags()))
	p.connect(&relay)
	relay.Lifecycle = &Lifecycle{Hook: "prestart", Sidecar: true}

	envoy := Task{
		Purpose: "Envoy, in the image that the node names. It ignores its kill_signal, so that the relay can drain it.",
		Name:    "muster-" + name, Driver: p.Driver, User: p.User, Lifecycle: relay.Lifecycle,
		KillTimeout: p.StopTimeout, KillSignal: "SIGCONT",
		Templates: p.nodeMetaTemplates(), Resources: p.envoyResources(),
		Config: DriverConfig{Image: p.image(), NetworkMode: p.networkMode(), Entrypoint: []string{cmp.Or(p.Envoy, "envoy")}, Args: []string{
			"--concurrency", cmp.Or(p.fixedConcurrency(), reference(concurrencyVariable)),
			"--log-level", cmp.Or(string(p.Fixed.LogLevel), reference(logLevelVariable)),
			"--disable-hot-restart",
			"--config-yaml", config,
		}},
	}
	return append([]Task{envoy, relay}, p.waitTasks(relay.Name)...), nil
}

// relayedBootstrap returns the bootstrap of an Envoy whose relay is at a socket, as one argument for Nomad to interpolate.
func (p NomadProxy) relayedBootstrap(socket string) (string, error) {
	// A bootstrap's port is a number, so these stand in for the variables until the JSON is written.
	const readyStandIn, metricsStandIn = "65535", "65534"
	options := bootstrap.Options{
		Identity: p.Identity, Servers: []string{"unix://" + socket}, Protocol: p.Protocol, AdminAddress: p.AdminAddress,
		MetricsAddress: p.MetricsAddress, Memory: uint64(p.MemoryMiB) << 20,
	}
	options.Identity.Node, options.Identity.Allocation = "", "${NOMAD_ALLOC_ID}"
	if p.ReadyPort != "" {
		options.ReadyAddress = "0.0.0.0:" + readyStandIn
	} else if p.ReadyAddress.IsValid() {
		options.ReadyAddress = p.ReadyAddress.String()
	}
	if p.MetricsPort != "" {
		options.MetricsAddress = "0.0.0.0:" + metricsStandIn
	}
	indented, err := bootstrap.WithoutRecord(options)
	if err != nil {
		return "", err
	}
	var line bytes.Buffer
	if err := json.Compact(&line, indented); err != nil {
		return "", err
	}
	return withPortVariable(withPortVariable(line.String(), readyStandIn, p.ReadyPort), metricsStandIn, p.MetricsPort), nil
}

// withPortVariable replaces a port in a bootstrap by the variable of the group's port with a label, unless that is empty.
func withPortVariable(config, standIn, label string) string {
	if label == "" {
		return config
	}
	// Envoy takes a number in quotes too, and without them Nomad's parser of HCL would repeat the braces that follow.
	return strings.Replace(config, `"port_value":`+standIn, `"port_value":"`+reference("NOMAD_PORT_"+label)+`"`, 1)
}

// waitTasks returns the task that holds the application back, if it is to wait. Nomad starts the main tasks once that has
// ended well. The log of the other task says why there is no configuration.
func (p NomadProxy) waitTasks(other string) []Task {
	if p.StartTimeout == 0 {
		return nil
	}
	wait := p.musterTask("The application starts once this has seen Envoy ready.", "muster-wait-"+p.name(),
		[]string{"wait", "--envoy-admin-addr=" + p.AdminAddress, "--timeout=" + p.StartTimeout.String(), "--see-task=" + other})
	wait.Lifecycle = &Lifecycle{Hook: "prestart"}
	if !p.RetryInPlace {
		wait.RestartPolicy = &RestartPolicy{Attempts: 0, Mode: "fail"}
	}
	return []Task{wait}
}

// musterTask returns a task that runs one of Muster's commands.
func (p NomadProxy) musterTask(purpose, name string, args []string) Task {
	task := Task{Purpose: purpose, Name: name, Driver: p.Driver, Resources: Resources{CPU: 50, MemoryMB: 128}}
	if p.Driver == RawExecDriver {
		task.Config = DriverConfig{Command: p.Muster, Args: args}
	} else {
		task.User, task.Config = p.User, DriverConfig{Image: p.Muster, NetworkMode: p.networkMode(), Args: args}
	}
	return task
}

// connect gives the task that talks to the xDS servers what [NomadProxy.runFlags] refer to, and the time to drain Envoy.
func (p NomadProxy) connect(task *Task) {
	task.Kind, task.KillTimeout, task.Templates = p.TaskKind(), p.StopTimeout, p.nodeMetaTemplates()
	if p.asksNomad() {
		task.Identity = &DefaultIdentity{File: true}
	}
	if p.Audience != "" {
		task.Identities = []Identity{{Name: IdentityName, Audience: []string{p.Audience}, TTL: time.Hour, File: true, ChangeMode: "noop"}}
	}
}

// runFlags are the flags that muster run and muster relay share.
func (p NomadProxy) runFlags() []string {
	servers := strings.Join(p.Servers, ",")
	if p.ServerService != "" {
		servers = ""
	} else if p.ServerList != "" {
		servers = "file:" + p.ServerList
	}
	flags := slices.Concat(
		Flag("xds-addr", servers), Flag("xds-service", p.ServerService), Flag("xds-ca-variable", p.CAVariable), Flag("token-variable", p.TokenVariable),
		p.literalFlags(), p.FileFlags, Flag("envoy-admin-addr", p.AdminAddress),
	)
	flags = append(flags, "--node=${node.unique.name}")
	if label := p.MetricsPort; label != "" {
		flags = append(flags, "--metrics-addr=0.0.0.0:"+reference("NOMAD_PORT_"+label), "--metrics-advertise-addr="+reference("NOMAD_HOST_ADDR_"+label))
	}
	if p.followsImage() {
		flags = append(flags, "--envoy-version="+p.EnvoyVersion)
	}
	for _, setting := range p.followed() {
		flags = append(flags, fmt.Sprintf("--meta=%s=%s", setting.key, reference(setting.variable)))
	}
	return flags
}

func (p NomadProxy) readyFlag() []string {
	switch {
	case p.ReadyPort != "":
		return Flag("ready-addr", "0.0.0.0:"+reference("NOMAD_PORT_"+p.ReadyPort))
	case p.ReadyAddress.IsValid():
		return Flag("ready-addr", p.ReadyAddress.String())
	}
	return nil
}

func (p NomadProxy) image() string { return cmp.Or(p.Fixed.Image, reference(imageVariable)) }

func (p NomadProxy) envoyResources() Resources { return Resources{CPU: 250, MemoryMB: p.MemoryMiB} }

func (p NomadProxy) networkMode() string {
	if p.HostNetwork {
		return "host"
	}
	return ""
}

// reference returns the text that Nomad replaces by a variable of the task.
func reference(variable string) string { return "${" + variable + "}" }
