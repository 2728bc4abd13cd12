package launcher

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/netaddr"
)

// Driver is a Nomad task driver.
type Driver string

// The drivers that can run a proxy. RawExecDriver runs the host's own programs, and no image.
const (
	DockerDriver  Driver = "docker"
	PodmanDriver  Driver = "podman"
	RawExecDriver Driver = "raw_exec"
)

// EnvoyUser is the user of Envoy's own image. It is a number, which needs no entry in an image's passwd file.
const EnvoyUser = "101:101"

// IdentityName is the name of the workload identity that muster run looks for.
const IdentityName = "muster"

// NomadProxy says how one proxy is to run in a Nomad group.
type NomadProxy struct {
	Driver Driver
	// Muster is its image, or under raw_exec its path. Envoy is the program, in its image or on the host.
	Muster, Envoy string
	// User runs the containers. HostNetwork is for a group that has no network of its own for them to join.
	User        string
	HostNetwork bool
	MemoryMiB   uint32

	// Identity may be empty, for the allocation's only sidecar. Its node and allocation are not used.
	Identity catalog.ProxyIdentity
	// GatewayKind is set where the identity is that of one of Consul's gateways. ReplacesNomads says that it is the service
	// SidecarFor, which has a gateway block.
	GatewayKind    catalog.GatewayKind
	ReplacesNomads bool
	// Sole says that the group has no other sidecar, so that the names of the tasks need not say whose they are.
	Sole bool
	// Fixed are the settings that do not follow the meta of the node. EnvoyVersion fills the placeholder in its image.
	Fixed        bootstrap.Launch
	EnvoyVersion string
	Protocol     bootstrap.Protocol
	// AdminAddress and MetricsAddress may be empty.
	AdminAddress, MetricsAddress string
	// MetricsPort is the label of a port of the group, in place of MetricsAddress.
	MetricsPort string
	// Flags are further ones for muster run.
	Flags []string

	// One of these names the xDS servers: their addresses, a file that lists them, or their Nomad service.
	Servers                   []string
	ServerList, ServerService string
	// FileFlags each name a file. Its path, like ServerList, may start with one of the task's folders.
	FileFlags []string
	// CAVariable and TokenVariable, unless they are empty, are the paths of the Nomad variables that have the servers' CA
	// and, perhaps, a token.
	CAVariable, TokenVariable string
	// Audience, unless it is empty, gives the proxy a workload identity.
	Audience string

	// StartTimeout bounds the application's wait for its sidecar. With 0 it does not wait.
	StartTimeout time.Duration
	// RetryInPlace is for a job whose failed allocations Nomad does not replace: the wait then has the group's restart policy.
	RetryInPlace bool
	// DrainTime is that of muster run, and StopTimeout how long it may take to end.
	DrainTime, StopTimeout time.Duration
	// At most one of these gives the proxy a readiness listener, and the group a check of it.
	// ReadyPort is the label of a port of the group.
	ReadyAddress netip.AddrPort
	ReadyPort    string
}

// Additions are what a group needs in order to run one proxy.
type Additions struct {
	// ShutdownDelay is how long the group goes on running after it has left the catalog.
	ShutdownDelay time.Duration
	// Ready is nil unless the proxy has a readiness listener.
	Ready *Service
	Tasks []Task
}

// stopReachesCallers is ample time for the news of a stop to reach every caller.
const stopReachesCallers = 5 * time.Second

// Additions describes the proxy's tasks. Both [NomadProxy.HCL] and muster inject write this one description.
func (p NomadProxy) Additions() (a Additions, err error) {
	if err := p.validate(); err != nil {
		return a, err
	}
	a = Additions{ShutdownDelay: min(p.DrainTime, stopReachesCallers), Ready: p.readyService()}
	switch {
	case p.Driver == RawExecDriver:
		a.Tasks = p.hostTasks()
	case p.isGateway():
		a.Tasks = p.gatewayContainers()
	default:
		a.Tasks, err = p.sidecarContainers()
	}
	return a, err
}

var (
	portLabel    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	serviceName  = regexp.MustCompile(`^([\w-]+/)?[A-Za-z0-9][A-Za-z0-9-]*$`)
	variablePath = regexp.MustCompile(`^[\w~/-]+$`)
	// taskFolder matches the start of a path in one of the task's folders, with any flag before it.
	taskFolder = regexp.MustCompile(`^(--[a-z-]+=)?\$\{NOMAD_(SECRETS|TASK|ALLOC)_DIR\}/`)
)

// IsVariablePath reports whether a Nomad variable can have this path.
func IsVariablePath(path string) bool { return variablePath.MatchString(path) }

func (p NomadProxy) validate() error {
	switch {
	case !slices.Contains([]Driver{DockerDriver, PodmanDriver, RawExecDriver}, p.Driver):
		return fmt.Errorf("--nomad-driver: %q is not a driver: want docker, podman or raw_exec", p.Driver)
	case p.ReadyPort != "" && p.ReadyAddress.IsValid():
		return errors.New("--nomad-ready-port and --ready-addr both place the readiness listener: give one")
	case p.ReadyPort != "" && !portLabel.MatchString(p.ReadyPort):
		return fmt.Errorf("--nomad-ready-port: %q is not a port label: want letters, digits and _, and no digit first", p.ReadyPort)
	case p.MetricsPort != "" && p.MetricsAddress != "":
		return errors.New("--nomad-metrics-port and --metrics-addr both place the listener for metrics: give one")
	case p.MetricsPort != "" && (!portLabel.MatchString(p.MetricsPort) || p.MetricsPort == p.ReadyPort):
		return fmt.Errorf("--nomad-metrics-port: %q is not a port label of its own: want letters, digits and _, and no digit first", p.MetricsPort)
	case p.ServerService != "" && !serviceName.MatchString(p.ServerService):
		return fmt.Errorf("--xds-service: %q is not a service: want NAME or NAMESPACE/NAME, of letters, digits and -", p.ServerService)
	case p.CAVariable != "" && !IsVariablePath(p.CAVariable):
		return fmt.Errorf("--xds-ca-variable: %q is not the path of a variable: want letters, digits and _~/-", p.CAVariable)
	}
	literal := append([]string{p.Muster, p.Envoy, p.User, p.Audience, p.AdminAddress, p.ReadyAddress.String()}, p.literalFlags()...)
	for _, path := range append([]string{p.ServerList}, p.FileFlags...) {
		literal = append(literal, taskFolder.ReplaceAllString(path, ""))
	}
	return refuseInterpolation(literal, p.Servers)
}

// ReadyServiceName is the name of the service that checks a proxy's readiness listener.
const ReadyServiceName = "muster-ready"

// readyService returns the service whose check holds a deployment until the proxy is ready, or nil.
func (p NomadProxy) readyService() *Service {
	service := &Service{
		Name: ReadyServiceName, Provider: "nomad", PortLabel: p.ReadyPort, Tags: []string{"muster.enable=false"},
		Checks: []Check{{Type: "http", Path: "/ready", Interval: 2 * time.Second, Timeout: 2 * time.Second}},
	}
	if p.ReadyAddress.IsValid() {
		target := netaddr.Address{Host: p.ReadyAddress.Addr().WithZone("").String()}.DialableOnEnvoy()
		service.Address, service.PortLabel = target.Host, fmt.Sprint(p.ReadyAddress.Port())
	}
	if service.PortLabel == "" {
		return nil
	}
	return service
}

// literalFlags are the flags of muster run that Nomad must not interpolate.
func (p NomadProxy) literalFlags() []string {
	return slices.Concat(
		Flag("sidecar-for", p.Identity.SidecarFor), Flag("proxy-id", p.Identity.ID), Flag("gateway", p.Identity.Gateway),
		Flag("gateway-kind", string(p.GatewayKind)),
		Flag("image", p.Fixed.Image), Flag("concurrency", p.fixedConcurrency()), Flag("log-level", string(p.Fixed.LogLevel)),
		Flag("xds-protocol", string(p.Protocol)), Flag("metrics-addr", p.MetricsAddress), Flag("drain-time", p.DrainTime.String()), p.Flags,
	)
}

func (p NomadProxy) fixedConcurrency() string {
	if p.Fixed.Concurrency == 0 {
		return ""
	}
	return fmt.Sprint(p.Fixed.Concurrency)
}

// Flag returns the argument --name=value, or none for an empty value.
func Flag(name, value string) []string {
	if value == "" {
		return nil
	}
	return []string{"--" + name + "=" + value}
}

var nodeVariableAsHost = regexp.MustCompile(`^\$\{(attr|meta)\.[\w.-]+\}:\d+$`)

// refuseInterpolation fails for a word that Nomad would interpolate. It does that again when it starts a task, so no
// escape in the job's text lasts.
func refuseInterpolation(words, servers []string) error {
	for _, word := range slices.Concat(words, slices.DeleteFunc(slices.Clone(servers), nodeVariableAsHost.MatchString)) {
		if IsInterpolated(word) {
			return fmt.Errorf("%q cannot go into a Nomad job, which would interpolate it; "+
				"only the host of --xds-addr may be ${attr.NAME} or ${meta.NAME}, and a credential's path start with a folder of the task", word)
		}
	}
	return nil
}

var notInNames = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// taskName names a proxy's task. The name differs between any two proxies, and is safe as that of a file. The Nomad
// source knows a sidecar's task by it.
func taskName(proxy catalog.ProxyIdentity) string {
	const longest = 40
	kind, name := "sidecar", cmp.Or(proxy.SidecarFor, proxy.ID, proxy.Gateway)
	switch {
	case name == "":
		return kind
	case proxy.Gateway != "":
		kind = "gateway"
	case proxy.ID != "":
		kind = "proxy"
	}
	safe := notInNames.ReplaceAllString(name, "-")
	if safe != name || len(safe) > longest {
		digest := sha256.Sum256([]byte(name))
		safe = fmt.Sprintf("%.*s-%x", longest, safe, digest[:4])
	}
	return kind + "-" + safe
}
