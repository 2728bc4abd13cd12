package marathontest

import (
	"cmp"
	"slices"
	"time"
)

// Secret is in the env of every [App]. It must show nowhere in what a client keeps or prints.
const Secret = "env-value-that-must-not-be-kept" //nolint:gosec // It is bait for tests.

// Network is an app's network mode.
type Network string

// The network modes. The zero value acts as Host.
const (
	Host      Network = "host"
	Bridge    Network = "container/bridge"
	Container Network = "container"
)

// App is served in the shape of Marathon 1.5 and later. [Server.SetBody] serves any other.
type App struct {
	ID      string
	Labels  map[string]string
	Network Network
	// Ports are port definitions on the host network, and else mappings. The default is one TCP port.
	Ports []Port
	// HealthCheck gives the app one check.
	HealthCheck bool
	// Checks are further ones.
	Checks []Check
	// Deploying puts the app into a deployment with a readiness check.
	Deploying bool
	Tasks     []Task
}

// Port is a port that an app declares.
type Port struct {
	Name          string            `json:"name,omitempty"`
	Protocol      string            `json:"protocol,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"`
	ContainerPort int               `json:"containerPort,omitempty"`
	// HostPort is nil for a port of a container network that is not mapped to the host.
	HostPort *int `json:"hostPort,omitempty"`
	// ServicePort is served as "port" on the host network.
	ServicePort int `json:"servicePort,omitempty"`
}

// Check is a health check of one port.
type Check struct {
	Protocol        string `json:"protocol"`
	Path            string `json:"path,omitempty"`
	PortIndex       int    `json:"portIndex"`
	IntervalSeconds int    `json:"intervalSeconds,omitempty"`
	TimeoutSeconds  int    `json:"timeoutSeconds,omitempty"`
}

// Result is the outcome of a check. The zero value is that there is none yet.
type Result int

// The outcomes.
const (
	Passing Result = iota + 1
	Failing
)

// Task is one task of an app.
type Task struct {
	ID   string
	Host string
	// Ports are those on the host.
	Ports []int
	IPs   []string
	// State defaults to TASK_RUNNING.
	State string
	// StartedAt is left out if it is zero.
	StartedAt         time.Time
	Health, Readiness Result
}

const version = "2020-01-01T00:00:00.000Z"

type appJSON struct {
	ID               string              `json:"id"`
	Version          string              `json:"version"`
	Labels           map[string]string   `json:"labels"`
	Env              map[string]string   `json:"env"`
	Networks         []map[string]string `json:"networks"`
	PortDefinitions  []definitionJSON    `json:"portDefinitions,omitempty"`
	Container        map[string][]Port   `json:"container,omitempty"`
	HealthChecks     []Check             `json:"healthChecks,omitempty"`
	ReadinessChecks  []map[string]string `json:"readinessChecks,omitempty"`
	Deployments      []map[string]string `json:"deployments,omitempty"`
	ReadinessResults []readinessJSON     `json:"readinessCheckResults,omitempty"`
	Tasks            []taskJSON          `json:"tasks,omitempty"`
}

type definitionJSON struct {
	Port
	Number int `json:"port,omitempty"`
}

type readinessJSON struct {
	TaskID string `json:"taskId"`
	Ready  bool   `json:"ready"`
}

type taskJSON struct {
	ID            string              `json:"id"`
	AppID         string              `json:"appId"`
	Version       string              `json:"version"`
	State         string              `json:"state"`
	StartedAt     time.Time           `json:"startedAt,omitzero"`
	Host          string              `json:"host"`
	Ports         []int               `json:"ports"`
	IPAddresses   []map[string]string `json:"ipAddresses,omitempty"`
	HealthResults []map[string]bool   `json:"healthCheckResults,omitempty"`
}

// render leaves out what the request did not ask to have embedded, as Marathon does.
func (a App) render(embeds []string, blankResults bool) appJSON {
	out := appJSON{
		ID: a.ID, Version: version, Labels: a.Labels, Env: map[string]string{"PASSWORD": Secret},
		Networks: []map[string]string{{"mode": string(cmp.Or(a.Network, Host))}},
	}
	if a.Ports == nil {
		a.Ports = []Port{{Protocol: "tcp"}}
	}
	if cmp.Or(a.Network, Host) == Host {
		for _, port := range a.Ports {
			definition := definitionJSON{port, port.ServicePort}
			definition.ServicePort = 0
			out.PortDefinitions = append(out.PortDefinitions, definition)
		}
	} else {
		out.Container = map[string][]Port{"portMappings": a.Ports}
	}
	if a.HealthCheck {
		out.HealthChecks = []Check{{Protocol: "MESOS_HTTP"}}
	}
	out.HealthChecks = append(out.HealthChecks, a.Checks...)
	if a.Deploying {
		out.ReadinessChecks = []map[string]string{{"name": "ready"}}
		if slices.Contains(embeds, "apps.deployments") {
			out.Deployments = []map[string]string{{"id": "deployment"}}
		}
	}
	for _, task := range a.Tasks {
		if blankResults {
			task.Health, task.Readiness = 0, 0
		}
		if task.Readiness != 0 && slices.Contains(embeds, "apps.readiness") {
			out.ReadinessResults = append(out.ReadinessResults, readinessJSON{task.ID, task.Readiness == Passing})
		}
		if slices.Contains(embeds, "apps.tasks") {
			out.Tasks = append(out.Tasks, task.render(a.ID, max(1, len(out.HealthChecks))))
		}
	}
	return out
}

func (t Task) render(appID string, checks int) taskJSON {
	out := taskJSON{ID: t.ID, AppID: appID, Version: version, State: cmp.Or(t.State, "TASK_RUNNING"), StartedAt: t.StartedAt, Host: t.Host, Ports: t.Ports}
	for _, ip := range t.IPs {
		out.IPAddresses = append(out.IPAddresses, map[string]string{"ipAddress": ip})
	}
	if t.Health != 0 {
		out.HealthResults = slices.Repeat([]map[string]bool{{"alive": t.Health == Passing}}, checks)
	}
	return out
}
