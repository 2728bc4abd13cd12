package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// pastedTasks finds the command that an example's tasks come from, and those tasks, which end its group.
var pastedTasks = regexp.MustCompile(`(?s)    # From: muster ([^\n]+)\n(.+\n)  }\n}\n$`)

type exampleJob struct {
	text, tasks string
	command     []string
}

func readExample(t *testing.T, path string) exampleJob {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Check(t, err)
	job := exampleJob{text: string(text)}
	if match := pastedTasks.FindStringSubmatch(job.text); match != nil {
		job.command, job.tasks = strings.Fields(strings.ReplaceAll(match[1], "'", "")), match[2]
	}
	return job
}

// runExample runs a job with what its own command prints today, given the test's addresses.
// It returns the job as it was submitted.
func runExample(t *testing.T, nomad *rig.Nomad, name, variables string, flags ...string) string {
	t.Helper()
	job := readExample(t, rig.Source("examples/nomad/"+name+".nomad.hcl"))
	tasks := rig.Muster(append(job.command, flags...)...).With("MUSTER_ENVOY="+rig.Program("envoy"), "MUSTER_DRAIN_TIME=0s").Output(t)
	text := strings.Replace(job.text, job.tasks, tasks, 1)
	nomad.Run(t, text, variables)
	return text
}

func expectValidExamples(t *testing.T, nomad *rig.Nomad) {
	t.Helper()
	paths, err := filepath.Glob(rig.Source("examples/nomad/*.nomad.hcl"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no examples: %v", err)
	}
	for _, path := range paths {
		nomad.Command("job", "validate", path).Output(t)
		job := readExample(t, path)
		if job.command == nil {
			continue
		}
		printed := strings.ReplaceAll(rig.Muster(job.command...).Output(t), rig.Program("muster"), "/usr/local/bin/muster")
		if words := func(text string) string { return strings.Join(strings.Fields(text), " ") }; !strings.HasSuffix(words(printed), words(job.tasks)) {
			t.Errorf("the tasks of %s are out of date; its command prints:\n%s", filepath.Base(path), printed)
		}
	}
}

func expectNomadReadsQuotedWords(t *testing.T, nomad *rig.Nomad) {
	t.Helper()
	const name = "a \"b\" \\c\t$d 100% é"
	tasks := rig.Muster("bootstrap", "--format", "nomad", "--nomad-driver", "podman", "--gateway", name).Output(t)
	text := "job \"j\" {\ngroup \"g\" {\n" + tasks + "}\n}\n"
	nomad.Command("job", "validate", rig.WriteFile(t, "job.nomad.hcl", text)).Output(t)
	job, err := nomad.API.Jobs().ParseHCL(text, false)
	rig.Check(t, err)
	expectAll(t, fmt.Sprint(job.TaskGroups[0].Tasks[1].Config["args"]), " --gateway="+name+" ")
}

// awaitCallOfAPI waits for a request to pass the gateway, both jobs and their sidecars.
func awaitCallOfAPI(t *testing.T, server *rig.Server, gateway edge, allocation *api.Allocation) {
	t.Helper()
	server.AwaitEndpoint(t, "api", func(e rig.Endpoint) bool { return e.Serving && strings.Contains(e.ID, allocation.ID) })
	rig.Await(t, "web to call api", func() error {
		response, err := gateway.request("web.test", "/").Try()
		if err == nil && response.Body != "web called api "+allocation.ID+"\n" {
			err = fmt.Errorf("the answer is %d: %s", response.Status, response.Body)
		}
		return err
	})
}

// awaitReadyCheck waits until the check that came with a job's tasks passes.
func awaitReadyCheck(t *testing.T, nomad *rig.Nomad, job string) {
	t.Helper()
	id := nomad.AwaitAllocation(t, job, rig.Running).ID
	rig.Await(t, "the readiness check of "+job, func() error {
		results, err := nomad.API.Allocations().Checks(id, nil)
		for _, result := range results {
			if result.Service == "muster-ready" && result.Status == "success" {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the results are %+v", results))
	})
}

// followAdvice runs the command that status gives for a restart.
func followAdvice(t *testing.T, nomad *rig.Nomad, how string) {
	t.Helper()
	_, commands, _ := strings.Cut(how, ": nomad ")
	for command := range strings.SplitSeq(commands, " && nomad ") {
		nomad.Command(strings.Fields(command)...).Output(t)
	}
}

func TestJobsTalkOverMTLSThroughSidecarsThatFollowNodeMeta(t *testing.T) {
	t.Parallel()
	const meta = `"connect.proxy_concurrency" = "2"` + "\n" + `"connect.log_level" = "error"`
	nomad, gateway := rig.StartNomad(t, rig.NomadOptions{ACL: true, Meta: meta}), newEdge(t)
	own := nomad.NewToken(t, "muster", strings.ReplaceAll(documentedPolicy(t, "Nomad, for Muster"), `"shop"`, `"default"`))
	server := rig.Serve(t, "--nomad", nomad.Addr, "--nomad-namespace", "default", "--nomad-token-file", rig.WriteFile(t, "token", own.SecretID),
		"--auth", "nomad", newBuiltInCA(t).flag(), "--config", gateway.admitting(t, "nomad_jobs: [default/gateway]"))
	admins, jobs := map[string]string{}, map[string]string{}
	for name, explicit := range map[string][]string{"api": nil, "web": {"--concurrency", "1", "--log-level", "error"}, "gateway": {"--ready-addr", rig.Local(rig.FreePort(t))}} {
		admins[name] = rig.Local(rig.FreePort(t))
		jobs[name] = runExample(t, nomad, name, "", append(explicit, "--xds-addr", server.XDSAddr, "--envoy-admin-addr", admins[name])...)
	}
	// The same job under another name, which the gateway may call and which may not call api.
	stranger := strings.NewReplacer(`"web"`, `"stranger"`, "web.test", "stranger.test", admins["web"], rig.Local(rig.FreePort(t)))
	nomad.Run(t, stranger.Replace(jobs["web"]), "")
	expectValidExamples(t, nomad)
	expectNomadReadsQuotedWords(t, nomad)
	first := nomad.AwaitAllocation(t, "api", rig.Running)
	awaitCallOfAPI(t, server, gateway, first)
	awaitReadyCheck(t, nomad, "api")
	awaitReadyCheck(t, nomad, "gateway")
	for name, want := range map[string]int{"api": 2, "web": 1, "gateway": 2} {
		awaitEnvoyOptions(t, admins[name], envoyOptions{want, "error"})
	}
	for _, name := range []string{"api", "web"} {
		if inbound := (&rig.Envoy{AdminAddr: admins[name]}).Sum(t, `^cluster\.~app\.upstream_cx_total$`); inbound == 0 {
			t.Errorf("%s was reached past its sidecar", name)
		}
	}
	if answer := gateway.request("stranger.test", "/").AwaitStatus(t, http.StatusForbidden); answer.Body != "web called RBAC: access denied" {
		t.Errorf("the stranger's answer is %q", answer.Body)
	}
	_, _, err := nomad.API.Jobs().Deregister("stranger", false, nil)
	rig.Check(t, err)

	// An edit of tags keeps the allocation, and with it the sidecar and its count of connections.
	connections := func() uint64 {
		return (&rig.Envoy{AdminAddr: admins["web"]}).Sum(t, `^cluster\.~app\.upstream_cx_total$`)
	}
	web, before := nomad.AwaitAllocation(t, "web", rig.Running), connections()
	nomad.Run(t, strings.Replace(jobs["web"], "muster.host=web.test", "muster.host=web.test,www.test", 1), "")
	gateway.request("www.test", "/").AwaitStatus(t, http.StatusOK)
	if nomad.AwaitAllocation(t, "web", rig.Running).ID != web.ID || connections() <= before {
		t.Error("an edit of tags restarted the sidecar")
	}
	awaitRestarts(t, server, map[string][]rig.Change{"api": nil, "web": nil, "edge": nil})

	// Nomad leaves ${meta.KEY} as it is once the key is gone, which means the default.
	nomad.Command("node", "meta", "apply", "-unset", "connect.log_level", "connect.proxy_concurrency=3").Output(t)
	changes := []rig.Change{{Setting: "concurrency", Old: "2", New: "3"}, {Setting: "log_level", Old: "error", New: "info"}}
	restarts := awaitRestarts(t, server, map[string][]rig.Change{"api": changes, "web": nil, "edge": changes})
	expectAll(t, server.Ask(t, "status"), "needs restart", "concurrency: 2 -> 3", "nomad alloc stop -namespace default "+first.ID)

	// One is a service job, and the other a system job.
	followAdvice(t, nomad, restarts["api"].How)
	followAdvice(t, nomad, restarts["edge"].How)
	awaitEnvoyOptions(t, admins["api"], envoyOptions{3, "info"})
	awaitEnvoyOptions(t, admins["gateway"], envoyOptions{3, "info"})
	second := nomad.AwaitAllocation(t, "api", rig.Running)
	awaitCallOfAPI(t, server, gateway, second)
	awaitRestarts(t, server, map[string][]rig.Change{"api": nil, "web": nil, "edge": nil})

	// The allocation runs on, and its service stays registered.
	rig.Check(t, nomad.API.Allocations().Signal(second, nil, "muster-sidecar", "SIGKILL"))
	server.AwaitEndpoint(t, "api", func(e rig.Endpoint) bool {
		return strings.Contains(e.ID, second.ID) && !e.Serving && e.Reason == `its sidecar's task "muster-sidecar" is not running`
	})
}

func TestJobsTalkThroughSidecarsInBridgeMode(t *testing.T) {
	t.Parallel()
	rig.NeedBridge(t)
	connect := startConnectForNomad(t)
	nomad, gateway, port := rig.StartNomad(t, connect.options), newEdge(t), rig.FreePort(t)
	connect.submit(t, nomad)
	// The bridge appears only with the first allocation, so its address cannot be bound yet.
	tls, token := rig.NewCertificates(t, "muster.test"), rig.WriteFile(t, "token", rand.Text())
	server := rig.Serve(t, "--nomad", nomad.Addr, newBuiltInCA(t).flag(), "--xds-addr", rig.Address("0.0.0.0", port),
		"--tls-cert", tls.CertFile, "--tls-key", tls.KeyFile, "--auth", "nomad,token",
		"--config", gateway.admitting(t, "tokens: [edge]", "auth: {tokens: [{name: edge, file: "+token+"}]}"))
	for _, name := range []string{"api", "web"} {
		runExample(t, nomad, name, `network = "bridge"`, "--xds-addr", rig.Address(rig.BridgeHostIP, port), "--xds-ca", tls.CAFile, "--xds-server-name", "muster.test")
	}
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--xds-ca", tls.CAFile, "--token-file", token)

	awaitCallOfAPI(t, server, gateway, nomad.AwaitAllocation(t, "api", rig.Running))
	awaitReadyCheck(t, nomad, "api")
	for _, name := range []string{"api", "web"} {
		ip := nomad.AwaitAllocation(t, name, rig.Running).NetworkStatus.Address
		server.AwaitEndpoint(t, name, func(e rig.Endpoint) bool { return e.Serving && e.Address == ip })
	}
	gateway.request("web.test", "/").Expect(t, http.StatusOK)
	server.AwaitSynced(t, 3)
	server.AwaitNoProblems(t)
	connect.expectMoved(t)
}
