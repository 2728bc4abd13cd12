package nomad

import (
	"time"

	"github.com/hashicorp/nomad/api"
)

// These are the parts of Nomad's answers that are used. Jobs also have their tasks' environment and
// templates, which are secrets as often as not, and are never decoded.

const (
	statusPending = "pending"
	statusRunning = "running"
	statusUnknown = "unknown"
	statusLost    = "lost"
	desiredRun    = "run"
	// stoppedAsLost is how the scheduler describes the stop of an allocation whose node is down.
	stoppedAsLost = "alloc is lost since its node is down"
)

type wireNamespaceServices struct {
	Namespace string
	Services  []struct{ ServiceName string }
}

type wireRegistration struct {
	ID          string
	ServiceName string
	Namespace   string
	NodeID      string
	AllocID     string
	Tags        []string
	Address     string
	Port        int
	CreateIndex uint64
}

func (r wireRegistration) id() string { return r.ID }

// wireAllocation is an allocation as read by its ID. A list has no NetworkStatus, and neither a
// list nor an event has the Job.
type wireAllocation struct {
	ID                 string
	Name               string
	Namespace          string
	EvalID             string
	NodeID             string
	NodeName           string
	JobID              string
	TaskGroup          string
	DesiredStatus      string
	DesiredDescription string
	// DesiredTransition has Migrate set by a drain, or by nomad alloc stop.
	DesiredTransition  struct{ Migrate bool }
	ClientStatus       string
	TaskStates         map[string]wireTaskState
	DeploymentStatus   wireDeploymentStatus
	NetworkStatus      struct{ Address, AddressIPv6 string }
	AllocatedResources wireResources
	Job                *wireJob
	CreateIndex        uint64
	ModifyIndex        uint64
}

type wireDeploymentStatus struct {
	Canary bool
	// Healthy is nil until there is a verdict, and for good in a job with no deployments.
	Healthy *bool
}

func (a wireAllocation) id() string { return a.ID }

type wireTaskState struct {
	State    string
	Failed   bool
	Restarts uint64
}

type wireResources struct {
	Shared struct {
		Networks []wireNetwork
		Ports    []api.PortMapping
	}
	// Jobs of before Nomad 0.12 declare their ports in a task's resources.
	Tasks map[string]struct{ Networks []wireNetwork }
}

type wireNetwork struct {
	Mode                        string
	IP                          string
	ReservedPorts, DynamicPorts []api.PortMapping
}

type wireJob struct {
	Name        string
	ParentID    string
	Region      string
	Meta        map[string]string
	TaskGroups  []wireGroup
	Stop        bool
	CreateIndex uint64
}

type wireGroup struct {
	Name     string
	Count    int
	Meta     map[string]string
	Services []wireService
	Tasks    []wireTask
}

type wireTask struct {
	Name string
	Meta map[string]string
	// Lifecycle is nil for a main task.
	Lifecycle *struct{ Hook string }
	Services  []wireService
}

type wireService struct {
	Name        string
	Provider    string
	PortLabel   string
	Address     string
	AddressMode string
	Tags        []string
	CanaryTags  []string
	Checks      []wireCheck
	// Nomad's own catalog keeps none of these.
	Meta, CanaryMeta map[string]string
	Weights          *struct{ Passing, Warning int }
}

type wireCheck struct {
	Name     string
	Interval time.Duration
}

type wireCheckResult struct {
	Service, Task, Check, Status, Output string
	// StatusCode is that of an HTTP check.
	StatusCode int
}

type wireNode struct {
	ID         string
	Name       string
	Status     string
	Datacenter string
	NodeClass  string
	NodePool   string
	HTTPAddr   string
	// A list of nodes has neither of these.
	Attributes, Meta map[string]string
	CreateIndex      uint64
	ModifyIndex      uint64
}

func (n wireNode) id() string { return n.ID }

// wireFrame is one line of the event stream. An event's type names its cause, not its effect: a
// removal may come as PlanResult. So only what it is about is read.
type wireFrame struct {
	Index  uint64
	Events []struct {
		Payload struct {
			Service    *struct{ Namespace, ServiceName string }
			Allocation *struct{ ID, Namespace, EvalID, TaskGroup string }
			Evaluation *struct{ Namespace, JobID string }
			Node       *struct {
				ID          string
				ModifyIndex uint64
			}
		}
	}
}
