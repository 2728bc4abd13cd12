package inject

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/model/preview"
)

// markKey is the key of meta by which a later run knows the tasks that it may replace.
const markKey = "muster_injected"

type groupSpec struct {
	Name          string
	Meta          map[string]string
	ShutdownDelay *time.Duration
	Networks      []networkSpec
	Services      []serviceSpec
	Tasks         []taskSpec
}

type networkSpec struct {
	Mode                        string
	ReservedPorts, DynamicPorts []portSpec
}

type portSpec struct {
	Label string
	Value int `json:",omitempty"`
}

type serviceSpec struct {
	Name, Provider, Kind string
	Connect              connectSpec
}

func (s serviceSpec) isReady() bool { return s.Name == launcher.ReadyServiceName }

type taskSpec struct {
	Name, Kind string
	Driver     launcher.Driver
	Meta       map[string]string
	Services   []serviceSpec
	Config     struct {
		NetworkMode string `json:"network_mode"`
	}
	Resources struct{ Networks []networkSpec }
}

func (t taskSpec) isInjected() bool { return t.Meta[markKey] != "" }

func (t taskSpec) isContainer() bool {
	return t.Driver == launcher.DockerDriver || t.Driver == launcher.PodmanDriver
}

// group is one group of a job while it is edited. Its spec stays as it was read, and its fields are what is written.
type group struct {
	groupSpec
	job      *jobSpec
	fields   object
	sidecars []preview.Sidecar
	warnings []string
}

func (g *group) warnf(format string, args ...any) {
	g.warnings = append(g.warnings, fmt.Sprintf(format, args...))
}

// inject edits the group's fields, and returns how many proxies it has added.
func (g *group) inject(base launcher.NomadProxy) (int, error) {
	own := slices.DeleteFunc(slices.Clone(g.Tasks), taskSpec.isInjected)
	if i := slices.IndexFunc(own, func(t taskSpec) bool { return launcher.IsProxyTask(t.Name) }); i >= 0 {
		g.warnf("it is left as it is, since it has a proxy of its own in task %q: remove those tasks to have new ones added", own[i].Name)
		return 0, nil
	}
	proxies, err := g.proxies(base)
	if err != nil || len(proxies) == 0 && len(own) == len(g.Tasks) {
		return 0, err
	}
	tasks := g.ownTasks()
	// The check of an earlier run would hold every deployment, unless the new tasks answer it.
	if len(own) < len(g.Tasks) && slices.ContainsFunc(g.Services, serviceSpec.isReady) {
		g.fields.set("Services", g.ownServices())
	}
	var ports []string
	for _, proxy := range proxies {
		additions, err := proxy.Additions()
		if err != nil {
			return 0, err
		}
		for _, task := range additions.Tasks {
			task.Meta = map[string]string{markKey: "true"}
			tasks = appendEncoded(tasks, task)
		}
		if g.ShutdownDelay == nil {
			g.fields.set("ShutdownDelay", additions.ShutdownDelay)
		}
		if additions.Ready != nil {
			g.setReadyService(*additions.Ready)
		}
		ports = append(ports, proxy.ReadyPort, proxy.MetricsPort)
		g.checkSpared(proxy)
	}
	for _, sidecar := range g.sidecars {
		ports = append(ports, sidecar.PortLabels...)
	}
	for _, label := range ports {
		g.declarePort(label)
	}
	g.spareInboundPorts(ports)
	g.fields.set("Tasks", tasks)
	return len(proxies), nil
}

// ownTasks returns the group's tasks, but for those from an earlier run.
func (g *group) ownTasks() (kept []json.RawMessage) {
	for i, task := range get[[]json.RawMessage](g.fields, "Tasks") {
		if !g.Tasks[i].isInjected() {
			kept = append(kept, task)
		}
	}
	return kept
}

// appendEncoded adds a value to a list. The values that it is given always encode.
func appendEncoded[T any](items []json.RawMessage, value T) []json.RawMessage {
	encoded, _ := encode(value, "")
	return append(items, encoded)
}

// setReadyService adds the service that checks a proxy. It goes to the catalog of the group's others, as Nomad allows only one.
func (g *group) setReadyService(ready launcher.Service) {
	others := slices.Clone(g.Services)
	for _, task := range g.Tasks {
		others = append(others, task.Services...)
	}
	if others = slices.DeleteFunc(others, serviceSpec.isReady); len(others) > 0 {
		ready.Provider = cmp.Or(others[0].Provider, "consul")
	}
	g.fields.set("Services", appendEncoded(g.ownServices(), ready))
}

// ownServices returns the group's services, but for the one that checks a proxy.
func (g *group) ownServices() []json.RawMessage {
	return slices.DeleteFunc(get[[]json.RawMessage](g.fields, "Services"), func(service json.RawMessage) bool {
		var spec serviceSpec
		return json.Unmarshal(service, &spec) == nil && spec.isReady()
	})
}

// declarePort gives the group a dynamic port with a label, unless that is empty or the group has such a port.
func (g *group) declarePort(label string) {
	declared := get[[]networkSpec](g.fields, "Networks")
	for _, task := range g.Tasks {
		declared = append(declared, task.Resources.Networks...)
	}
	isIt := func(port portSpec) bool {
		return preview.NamesPort(label, port.Label)
	}
	if label == "" || slices.ContainsFunc(portsOf(declared), isIt) {
		return
	}
	networks := get[[]object](g.fields, "Networks")
	if len(networks) == 0 || networks[0] == nil {
		networks = []object{{}}
	}
	networks[0].set("DynamicPorts", appendEncoded(get[[]json.RawMessage](networks[0], "DynamicPorts"), portSpec{Label: label}))
	g.fields.set("Networks", networks)
}

func portsOf(networks []networkSpec) (ports []portSpec) {
	for _, network := range networks {
		ports = slices.Concat(ports, network.ReservedPorts, network.DynamicPorts)
	}
	return ports
}

func (g *group) reservesPrivilegedPort() bool {
	return slices.ContainsFunc(portsOf(g.Networks), func(port portSpec) bool { return port.Value > 0 && port.Value < 1024 })
}

// hasOwnNetwork reports whether the group's tasks share a network namespace that is not the host's.
func (g *group) hasOwnNetwork() bool {
	return slices.ContainsFunc(g.Networks, func(n networkSpec) bool { return n.Mode != "" && n.Mode != "host" })
}

// tasksOnOtherNetworks returns the quoted names of the containers that do not share a loopback with the group's proxies.
func (g *group) tasksOnOtherNetworks() (names []string) {
	shared := "host"
	if g.hasOwnNetwork() {
		shared = ""
	}
	for _, task := range g.Tasks {
		if mode := task.Config.NetworkMode; task.isContainer() && !task.isInjected() && mode != shared && !strings.Contains(mode, "${") {
			names = append(names, strconv.Quote(task.Name))
		}
	}
	return names
}

// driver returns Podman's if the group's own containers all use it, and else Docker's, as Nomad does for Connect.
func (g *group) driver() launcher.Driver {
	uses := func(driver launcher.Driver) bool {
		return slices.ContainsFunc(g.Tasks, func(t taskSpec) bool { return t.Driver == driver && !t.isInjected() })
	}
	if uses(launcher.PodmanDriver) && !uses(launcher.DockerDriver) {
		return launcher.PodmanDriver
	}
	return launcher.DockerDriver
}
