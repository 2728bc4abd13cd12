package launcher

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"
	"unicode"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/netaddr"
)

// Driver is a Nomad task driver.
type Driver string

// RawExecDriver is the one driver that runs the host's own programs, and no image.
const RawExecDriver Driver = "raw_exec"

// Tasks are the two Nomad tasks that run one proxy.
type Tasks struct {
	Driver Driver
	// Muster is its image, or under raw_exec its path.
	Muster string
	// Proxy may be empty, for the allocation's only sidecar. Its node and allocation are not used.
	Proxy   catalog.ProxyIdentity
	Servers []string
	// Fixed are the settings that do not follow the meta of the node.
	Fixed bootstrap.Launch
	// Flags are further ones for muster run.
	Flags []string
	// FileFlags each name a file, whose path may start with one of the task's folders.
	FileFlags []string
	// Audience, unless it is empty, gives the proxy's task a workload identity.
	Audience string
	// DrainTime is that of muster run, and StopTimeout how long it may take to end.
	DrainTime, StopTimeout time.Duration
	// At most one of these gives the proxy a readiness listener, and the group a check of it.
	// ReadyPort is the label of a port of the group.
	ReadyAddress netip.AddrPort
	ReadyPort    string
}

// ShutdownDelay is how long the group goes on running after it has left the catalog. Five seconds are ample for a stop
// to reach every caller.
func (t Tasks) ShutdownDelay() time.Duration { return min(t.DrainTime, 5*time.Second) }

// IdentityName is the name of the workload identity that muster run looks for.
const IdentityName = "muster"

// taskFolder matches a flag whose path starts with one of the task's folders.
var taskFolder = regexp.MustCompile(`^--[a-z-]+=\$\{NOMAD_(SECRETS|TASK|ALLOC)_DIR\}/`)

//go:embed tasks.hcl.tmpl
var tasksText string

var tasksTemplate = template.Must(template.New("tasks").Funcs(template.FuncMap{"quote": hclString}).Parse(tasksText))

// taskValues fill the template.
type taskValues struct {
	Tasks
	Name, Image, Identity string
	RawExec               bool
	Args                  []string
	NodeMeta              []metaVariable
	Ready                 readyCheck
}

// readyCheck is where Nomad finds the readiness listener. The zero value is no check.
type readyCheck struct{ Address, Port string }

var portLabel = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// readiness returns the check of the readiness listener, and the flag that opens that listener.
func (t Tasks) readiness() (check readyCheck, flag []string, err error) {
	switch {
	case t.ReadyPort != "" && t.ReadyAddress.IsValid():
		return check, nil, errors.New("--nomad-ready-port and --ready-addr both place the readiness listener: give one")
	case t.ReadyPort != "" && !portLabel.MatchString(t.ReadyPort):
		return check, nil, fmt.Errorf("--nomad-ready-port: %q is not a port label: want letters, digits and _, and no digit first", t.ReadyPort)
	case t.ReadyPort != "":
		return readyCheck{Port: t.ReadyPort}, Flag("ready-addr", "0.0.0.0:${NOMAD_PORT_"+t.ReadyPort+"}"), nil
	case !t.ReadyAddress.IsValid():
		return check, nil, nil
	}
	target := netaddr.Address{Host: t.ReadyAddress.Addr().WithZone("").String()}.DialableOnEnvoy()
	return readyCheck{target.Host, fmt.Sprint(t.ReadyAddress.Port())}, Flag("ready-addr", t.ReadyAddress.String()), nil
}

// metaVariable is a variable of the task that carries a key of node meta. A missing key fails a task in its config
// block, but not in env.
type metaVariable struct{ Name, Key string }

// Nomad writes task blocks to paste into a group.
func Nomad(tasks Tasks) ([]byte, error) {
	if !slices.Contains([]Driver{"docker", "podman", RawExecDriver}, tasks.Driver) {
		return nil, fmt.Errorf("--nomad-driver: %q is not a driver: want docker, podman or raw_exec", tasks.Driver)
	}
	flags := tasks.literalFlags()
	literal := append([]string{tasks.Muster, tasks.Audience, tasks.ReadyAddress.String()}, flags...)
	for _, flag := range tasks.FileFlags {
		literal = append(literal, taskFolder.ReplaceAllString(flag, ""))
	}
	if err := refuseInterpolation(literal, tasks.Servers); err != nil {
		return nil, err
	}
	ready, readyFlag, err := tasks.readiness()
	if err != nil {
		return nil, err
	}
	values := taskValues{
		Tasks: tasks, Ready: ready, Name: taskName(tasks.Proxy), Identity: IdentityName,
		Image: tasks.Fixed.Image, RawExec: tasks.Driver == RawExecDriver,
	}
	command := []string{"run", "--xds-addr=" + strings.Join(tasks.Servers, ",")}
	values.Args = slices.Concat(command, flags, readyFlag, tasks.FileFlags, Flag("node", "${node.unique.name}"))
	follow := func(variable, key string) {
		values.NodeMeta = append(values.NodeMeta, metaVariable{variable, key})
		values.Args = append(values.Args, "--meta="+key+"=${"+variable+"}")
	}
	if values.Image == "" && !values.RawExec {
		key := bootstrap.SidecarImageKey
		if tasks.Proxy.Gateway != "" {
			key = bootstrap.GatewayImageKey
		}
		values.Image = "${meta." + key + "}"
		follow("NODE_PROXY_IMAGE", key)
	}
	if tasks.Fixed.Concurrency == 0 {
		follow("NODE_PROXY_CONCURRENCY", bootstrap.ConcurrencyKey)
	}
	if tasks.Fixed.LogLevel == "" {
		follow("NODE_PROXY_LOG_LEVEL", bootstrap.LogLevelKey)
	}
	var text bytes.Buffer
	err = tasksTemplate.Execute(&text, values)
	return text.Bytes(), err
}

// literalFlags are the flags of muster run that Nomad must not interpolate.
func (t Tasks) literalFlags() []string {
	var concurrency string
	if t.Fixed.Concurrency != 0 {
		concurrency = fmt.Sprint(t.Fixed.Concurrency)
	}
	return slices.Concat(
		Flag("sidecar-for", t.Proxy.SidecarFor), Flag("proxy-id", t.Proxy.ID), Flag("gateway", t.Proxy.Gateway),
		Flag("image", t.Fixed.Image), Flag("concurrency", concurrency), Flag("log-level", string(t.Fixed.LogLevel)),
		Flag("drain-time", t.DrainTime.String()), t.Flags,
	)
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
		if strings.Contains(word, "${") || strings.Contains(word, "%{") {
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

// hclString quotes a text for HCL, and leaves ${...} as it is.
func hclString(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case unicode.IsControl(r):
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}
