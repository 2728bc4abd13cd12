package marathon

import (
	"encoding/json"
	"errors"
	"fmt"
)

// wireApp is an app of any era. Only the fields in use are declared: others change type between
// versions, and env holds secrets.
type wireApp struct {
	ID          string            `json:"id"`
	Labels      map[string]string `json:"labels"`
	Version     string            `json:"version"`
	VersionInfo struct {
		LastConfigChangeAt string `json:"lastConfigChangeAt"`
	} `json:"versionInfo"`

	// Marathon 1.5 replaced ports, ipAddress and the fields of docker with networks and
	// container.portMappings.
	Networks []struct {
		Mode string `json:"mode"`
	} `json:"networks"`
	Ports           []int      `json:"ports"`
	PortDefinitions []wirePort `json:"portDefinitions"`
	Container       struct {
		PortMappings []wirePort `json:"portMappings"`
		Docker       struct {
			Network      string     `json:"network"`
			PortMappings []wirePort `json:"portMappings"`
		} `json:"docker"`
	} `json:"container"`
	IPAddress *struct {
		Discovery struct {
			Ports []wirePort `json:"ports"`
		} `json:"discovery"`
	} `json:"ipAddress"`

	HealthChecks    []wireCheck `json:"healthChecks"`
	ReadinessChecks []struct {
		Timeout int32 `json:"timeoutSeconds"`
	} `json:"readinessChecks"`
	Deployments      []struct{} `json:"deployments"`
	ReadinessResults []struct {
		TaskID string `json:"taskId"`
		Ready  bool   `json:"ready"`
	} `json:"readinessCheckResults"`
	Tasks []wireTask `json:"tasks"`

	// silentChecks are health checks whose results cannot be known.
	silentChecks []wireCheck
	// invalid is why the definition cannot be trusted, if it cannot.
	invalid string
}

// wirePort is a port definition, a port mapping or a discovery port.
type wirePort struct {
	Name     string            `json:"name"`
	Protocol string            `json:"protocol"`
	Labels   map[string]string `json:"labels"`
	// Port and ServicePort are a load balancer's front port, on which no task listens.
	Port          int `json:"port"`
	ServicePort   int `json:"servicePort"`
	Number        int `json:"number"`
	ContainerPort int `json:"containerPort"`
	// HostPort is nil for none, and 0 for one that Marathon picks.
	HostPort *int `json:"hostPort"`
}

type wireCheck struct {
	Protocol  string `json:"protocol"`
	Path      string `json:"path"`
	Port      int    `json:"port"`
	PortIndex int    `json:"portIndex"`
	Interval  int32  `json:"intervalSeconds"`
	Timeout   int32  `json:"timeoutSeconds"`
}

type wireIP struct {
	IPAddress string `json:"ipAddress"`
}

type wireTask struct {
	ID            string   `json:"id"`
	Host          string   `json:"host"`
	Ports         []int    `json:"ports"`
	IPAddresses   []wireIP `json:"ipAddresses"`
	State         string   `json:"state"`
	StartedAt     string   `json:"startedAt"`
	Version       string   `json:"version"`
	HealthResults []struct {
		Alive            *bool  `json:"alive"`
		LastFailureCause string `json:"lastFailureCause"`
	} `json:"healthCheckResults"`

	// invalid is why the task cannot be trusted, if it cannot.
	invalid string
}

// UnmarshalJSON marks a malformed app as invalid. It never fails, so that such an app harms no other.
func (a *wireApp) UnmarshalJSON(data []byte) error {
	type fields wireApp
	a.invalid = describeJSONError(json.Unmarshal(data, (*fields)(a)))
	if string(data) == "null" {
		a.invalid = "it is null"
	}
	return nil
}

// UnmarshalJSON marks a malformed task as invalid. It never fails, so that such a task harms no other.
func (t *wireTask) UnmarshalJSON(data []byte) error {
	type fields wireTask
	t.invalid = describeJSONError(json.Unmarshal(data, (*fields)(t)))
	if t.invalid == "" && t.ID == "" {
		t.invalid = `field "id" is missing`
	}
	return nil
}

// describeJSONError names the field at fault, or returns "" for nil. It quotes no value, since one may hold secrets.
func describeJSONError(err error) string {
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err == nil:
		return ""
	case !isMismatch:
		return "it is not valid JSON"
	case mismatch.Field == "":
		return "it is not a JSON object"
	}
	return fmt.Sprintf("field %q has the wrong type", mismatch.Field)
}

// decodeApps reads an answer of /v2/apps. Only an explicit empty list means that there are none.
func decodeApps(data []byte) ([]wireApp, error) {
	var answer struct {
		Apps []wireApp `json:"apps"`
	}
	if invalid := describeJSONError(json.Unmarshal(data, &answer)); invalid != "" {
		return nil, errors.New("malformed answer: " + invalid)
	}
	if answer.Apps == nil {
		return nil, errors.New(`malformed answer: field "apps" is missing`)
	}
	return answer.Apps, nil
}
