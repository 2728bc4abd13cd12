package launcher

import "time"

// Task is a Nomad task. It and the types below encode as the JSON of Nomad's API, and have only the fields that Muster sets.
type Task struct {
	// Purpose is a sentence for whoever reads the HCL.
	Purpose       string `json:"-"`
	Name          string
	Driver        Driver
	Kind          string            `json:",omitempty"`
	User          string            `json:",omitempty"`
	Meta          map[string]string `json:",omitempty"`
	KillTimeout   time.Duration     `json:",omitempty"`
	KillSignal    string            `json:",omitempty"`
	Lifecycle     *Lifecycle        `json:",omitempty"`
	RestartPolicy *RestartPolicy    `json:",omitempty"`
	Identity      *DefaultIdentity  `json:",omitempty"`
	Identities    []Identity        `json:",omitempty"`
	Templates     []Template        `json:",omitempty"`
	Config        DriverConfig
	Resources     Resources
}

// Lifecycle says when a task runs. A task with none is a main task.
type Lifecycle struct {
	Hook    string
	Sidecar bool
}

// RestartPolicy says how often a failed task runs again.
type RestartPolicy struct {
	Attempts int
	Mode     string
}

// DefaultIdentity is the workload identity that every task has, and that Nomad's own API accepts.
type DefaultIdentity struct{ File bool }

// Identity is a further workload identity.
type Identity struct {
	Name       string
	Audience   []string
	TTL        time.Duration
	File       bool
	ChangeMode string
}

// Template is a file that Nomad renders before the task starts, and keeps up to date. With Envvars it sets variables.
type Template struct {
	DestPath     string
	EmbeddedTmpl string
	ChangeMode   string
	Envvars      bool `json:",omitempty"`
}

// DriverConfig has the keys of raw_exec, and those that the drivers of Docker and Podman share.
type DriverConfig struct {
	Command     string   `json:"command,omitempty"`
	Image       string   `json:"image,omitempty"`
	NetworkMode string   `json:"network_mode,omitempty"`
	Entrypoint  []string `json:"entrypoint,omitempty"`
	Args        []string `json:"args"`
}

// Resources are what a task reserves. CPU is in MHz.
type Resources struct{ CPU, MemoryMB uint32 }

// Service is a service of a group.
type Service struct {
	Name, Provider string
	Address        string `json:",omitempty"`
	PortLabel      string
	Tags           []string
	Checks         []Check
}

// Check is a service's health check.
type Check struct {
	Type, Path        string
	Interval, Timeout time.Duration
}
