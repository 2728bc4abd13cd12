package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/manualtest"
)

// validateJob has Nomad judge a job, or the part of one that completes a frame.
func validateJob(nomad *rig.Nomad, frame string) func(string) error {
	return func(text string) error {
		job, err := nomad.API.Jobs().ParseHCL(fmt.Sprintf(frame, text), true)
		if err != nil {
			return err
		}
		// A part need not bring the task or the port that its group must have.
		for _, group := range job.TaskGroups {
			if len(group.Tasks) == 0 {
				group.AddTask(nomadapi.NewTask("app", "raw_exec"))
			}
			if len(group.Networks) == 0 && frame != "%s" {
				group.Networks = []*nomadapi.NetworkResource{{Mode: "bridge", DynamicPorts: []nomadapi.Port{{Label: "http"}}}}
			}
		}
		verdict, _, err := nomad.API.Jobs().Validate(job, nil)
		if err == nil && verdict.Error != "" {
			err = errors.New(verdict.Error)
		}
		return err
	}
}

func succeeds(t *testing.T, command rig.Command) func(string) error {
	return func(text string) error {
		complete := command
		complete.Args = slices.Concat(command.Args, []string{rig.WriteFile(t, "example.hcl", text)})
		if result := complete.Run(t); result.Code != 0 {
			return errors.New(result.Stdout + result.Stderr)
		}
		return nil
	}
}

var gatewayEntry = regexp.MustCompile(`^Kind += "(ingress|terminating|api)-gateway"`)

func TestNomadAndConsulAcceptTheManualsHCL(t *testing.T) {
	t.Parallel()
	consul, nomad := rig.StartConsul(t, rig.ConsulOptions{ACL: true}), rig.StartNomad(t, rig.NomadOptions{ACL: true})
	operator := consul.NewToken(t, "operator", `service_prefix "" { policy = "write" }`+"\noperator = \"write\"")
	consulCommand := func(args ...string) rig.Command {
		return rig.Command{Path: rig.Program("consul"), Args: args}.With("CONSUL_HTTP_ADDR="+consul.Addr, "CONSUL_HTTP_TOKEN="+operator.SecretID)
	}
	inGroup := func(frame string) func(string) error {
		return validateJob(nomad, "job \"j\" {\ngroup \"g\" {\n"+frame+"\n}\n}")
	}
	policies := 0
	judges := map[string]func(string) error{
		"nomad-job":     validateJob(nomad, "%s"),
		"nomad-group":   inGroup("%s"),
		"nomad-task":    inGroup("task \"t\" {\ndriver = \"raw_exec\"\n%s}"),
		"nomad-service": inGroup("service {\nname = \"s\"\nport = \"http\"\n%s}"),
		"nomad-agent": func(text string) error {
			return succeeds(t, nomad.Command("config", "validate"))("data_dir = \"/var/lib/nomad\"\nclient { enabled = true }\n" + text)
		},
		"nomad-policy": func(text string) error {
			_, err := nomad.API.ACLPolicies().Upsert(&nomadapi.ACLPolicy{Name: "example", Rules: text}, nil)
			return err
		},
		"consul-service": succeeds(t, consulCommand("services", "register")),
		"consul-entry": func(text string) error {
			// Only a later Consul can judge the entries of its gateways.
			if gatewayEntry.MatchString(text) && !rig.ConsulAtLeast(t, 1, 16) {
				return nil
			}
			return succeeds(t, consulCommand("config", "write"))(text)
		},
		"consul-policy": func(text string) error {
			policies++
			_, _, err := consul.API.ACL().PolicyCreate(&consulapi.ACLPolicy{Name: fmt.Sprint("example-", policies), Rules: text}, nil)
			return err
		},
	}
	for _, block := range manualtest.Blocks(t, "hcl") {
		unnamed := "nomad-group"
		if strings.Contains("\n"+block.Text, "\njob \"") {
			unnamed = "nomad-job"
		}
		kind := cmp.Or(block.Kind, unnamed)
		if judge, known := judges[kind]; !known {
			t.Errorf("%s: after hcl, the fence may name one of %v", block.Place, slices.Sorted(maps.Keys(judges)))
		} else if err := judge(block.Text); err != nil {
			t.Errorf("%s, as %s: %v", block.Place, kind, err)
		}
	}
	for kind, wrong := range map[string]string{
		"nomad-group": "count = -1", "nomad-task": "unknown {}\n", "nomad-policy": `node { policy = "some" }`, "consul-entry": `Kind = "none"`,
	} {
		if judges[kind](wrong) == nil {
			t.Errorf("as %s, no fault is found with %s", kind, wrong)
		}
	}
}
