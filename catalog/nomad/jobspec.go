package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog"
)

// jobSpec is a job as it is submitted, before the server fills in its defaults.
type jobSpec struct {
	ID, Name, Namespace, Region string
	Datacenters                 []string
	Meta                        map[string]string
	Update                      updateSpec
	TaskGroups                  []groupSpec
}

type updateSpec struct{ Canary *int }

// consulScope is where in Consul Enterprise the services of a group or a task are registered.
type consulScope struct{ Namespace, Partition string }

type groupSpec struct {
	Name     string
	Meta     map[string]string
	Update   updateSpec
	Consul   consulScope
	Networks []wireNetwork
	Services []serviceSpec
	Tasks    []taskSpec
}

type taskSpec struct {
	Name      string
	Meta, Env map[string]string
	Lifecycle *struct{ Hook string }
	Consul    consulScope
	Resources struct{ Networks []wireNetwork }
	Services  []serviceSpec
}

type serviceSpec struct {
	wireService
	// scope is that of its task or group.
	scope consulScope
	// Kind is the one that Consul is told, unless there is a gateway block.
	Kind    string
	Connect struct {
		Native         bool
		Gateway        *gatewaySpec
		SidecarService *struct {
			Tags  []string
			Proxy sidecarProxySpec
		}
	}
}

// gatewaySpec has the block of one of Consul's own kinds of gateway.
type gatewaySpec struct{ Ingress, Terminating *struct{} }

// kind returns the kind that the gateway is registered with in Consul.
func (g gatewaySpec) kind() string {
	switch {
	case g.Ingress != nil:
		return "ingress-gateway"
	case g.Terminating != nil:
		return "terminating-gateway"
	}
	return "mesh-gateway"
}

// sidecarProxySpec is a sidecar's proxy block. Its expose block names ports by label, and has two spellings.
type sidecarProxySpec struct {
	proxySpec
	Expose, ExposeConfig *struct{}
}

// proxySpec has the fields that Nomad and Consul spell alike, and one of each's own.
type proxySpec struct {
	LocalServiceAddress string
	LocalServicePort    int
	Upstreams, Config   json.RawMessage
	TransparentProxy    *struct{}
	Mode                string
}

var errNeedsServer = errors.New("a job in HCL is parsed by Nomad: pass --nomad ADDR or set NOMAD_ADDR, or give the output of nomad job run -output")

// readJob reads a job in the API's JSON, with or without its wrapper. Any other text is for the server to parse.
func readJob(ctx context.Context, c *client, text, variables string) (*jobSpec, error) {
	var shape struct {
		Job        struct{ TaskGroups json.RawMessage }
		TaskGroups json.RawMessage
	}
	var wrapper struct{ Job jobSpec }
	job, err := &wrapper.Job, json.Unmarshal([]byte(text), &shape)
	switch {
	case err == nil && shape.Job.TaskGroups != nil:
		err = json.Unmarshal([]byte(text), &wrapper)
	case err == nil && shape.TaskGroups != nil:
		err = json.Unmarshal([]byte(text), job)
	case c == nil:
		err = errNeedsServer
	default:
		var parsed []byte
		if parsed, err = c.parse(ctx, text, variables); err == nil {
			err = json.Unmarshal(parsed, job)
		}
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("field %s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	job.ID, job.Name = cmp.Or(job.ID, job.Name), cmp.Or(job.Name, job.ID)
	job.Namespace, job.Region = cmp.Or(job.Namespace, submittedTo()), cmp.Or(job.Region, api.GlobalRegion)
	if err == nil && (job.ID == "" || len(job.TaskGroups) == 0) {
		err = errors.New("a job needs an ID and a task group")
	}
	return job, err
}

// submittedTo returns the namespace in which nomad job run puts a job that names none.
func submittedTo() string {
	if namespace := os.Getenv("NOMAD_NAMESPACE"); namespace != "" && namespace != allNamespaces {
		return namespace
	}
	return api.DefaultNamespace
}

// jobAsJSON has the server of this package's source parse a job.
func jobAsJSON(ctx context.Context, live catalog.Source, hcl, variables string) ([]byte, error) {
	c := live.(source).client
	defer c.servers.CloseIdleConnections()
	return c.parse(ctx, hcl, variables)
}

// parse has the server turn a job in HCL, with the definitions of its variables, into JSON.
func (c *client) parse(ctx context.Context, hcl, variables string) (job json.RawMessage, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The namespace is only where the token's right to parse is looked up.
	options := &api.WriteOptions{Namespace: submittedTo(), AuthToken: c.token.Value()}
	if !c.wants(options.Namespace) {
		options.Namespace = c.namespaces[0]
	}
	_, err := c.raw.Write("/v1/jobs/parse", api.JobsParseRequest{JobHCL: hcl, Variables: variables}, &job, options.WithContext(ctx))
	answer, refused := errors.AsType[api.UnexpectedResponseError](err)
	switch {
	case err == nil:
		return job, nil
	case refused && answer.StatusCode() == http.StatusForbidden:
		return nil, fmt.Errorf("%s refuses to parse it: the ACL token needs parse-job on namespace %s", c.servers, options.Namespace)
	case refused && answer.StatusCode() == http.StatusBadRequest:
		return nil, fmt.Errorf("the server cannot parse it (give variables by --var or --var-file): %.2000s", answer.Body())
	}
	return nil, c.describe(ctx, err)
}
