package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// injectAndRun submits a job as users do, through muster inject and nomad job run. It does not wait, and returns the job as it
// was submitted.
func injectAndRun(t *testing.T, nomad *rig.Nomad, hcl string, flags ...string) string {
	t.Helper()
	inject := rig.Muster(append([]string{"inject", rig.WriteFile(t, "job.nomad.hcl", hcl)}, flags...)...).With(nomad.Command().Env...)
	job := inject.Output(t)
	runJSON(t, nomad, job)
	return job
}

func runJSON(t *testing.T, nomad *rig.Nomad, job string) {
	t.Helper()
	nomad.Command("job", "run", "-detach", "-json", rig.WriteFile(t, "job.json", job)).Output(t)
}

// runOnHost runs a job of the folder testdata with proxies that need no container engine.
func runOnHost(t *testing.T, nomad *rig.Nomad, name string, flags ...string) string {
	t.Helper()
	hcl := rig.ReadFile(t, rig.Source("e2e/testdata/nomad/"+name+".nomad.hcl"))
	return injectAndRun(t, nomad, hcl, append(flags, "--nomad-driver", "raw_exec", "--envoy", rig.Program("envoy"), "--drain-time", "0s")...)
}

// expectPastedTasksAreInjectedOnes has Nomad read the HCL of bootstrap --format nomad, and compares that with the JSON of inject.
func expectPastedTasksAreInjectedOnes(t *testing.T, nomad *rig.Nomad) {
	t.Helper()
	const asking = `{"ID": "j", "TaskGroups": [{"Name": "g", "Services": [{"Name": "${NOMAD_JOB_NAME}", "Provider": "nomad", "Tags": ["muster.upstream.a=1"]}]}]}`
	const gateway = `{"ID": "j", "TaskGroups": [{"Name": "g"}]}`
	for job, flags := range map[string][]string{
		asking:  {"--xds-service", "servers", "--nomad-ready-port", "ready"},
		gateway: {"--xds-service", "servers", "--nomad-driver", "podman", "--gateway", "a \"b\" \\c\t$d 100% é"},
	} {
		tasks := rig.Muster(append([]string{"bootstrap", "--format", "nomad", "--nomad-network", "host"}, flags...)...).Output(t)
		pasted, err := nomad.API.Jobs().ParseHCL("job \"j\" {\ngroup \"g\" {\n"+tasks+"}\n}\n", false)
		rig.Check(t, err)
		text := rig.Muster(append([]string{"inject", rig.WriteFile(t, "job.json", job)}, flags...)...).Output(t)
		nomad.Command("job", "validate", "-json", rig.WriteFile(t, "job.json", text)).Output(t)
		injected := rig.Decode[struct{ Job *api.Job }](t, text).Job
		pasted.Canonicalize()
		injected.Canonicalize()
		if diff := cmp.Diff(pasted.TaskGroups[0].Tasks, injected.TaskGroups[0].Tasks, cmpopts.IgnoreFields(api.Task{}, "Meta")); diff != "" {
			t.Errorf("%q (-pasted +injected):\n%s", flags, diff)
		}
	}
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
	for name, explicit := range map[string][]string{"api": {"--nomad-ready-port", "ready"}, "web": {"--concurrency", "1", "--log-level", "error"}, "gateway": {"--ready-addr", rig.Local(rig.FreePort(t))}} {
		admins[name] = rig.Local(rig.FreePort(t))
		jobs[name] = runOnHost(t, nomad, name, append(explicit, "--xds-addr", server.XDSAddr, "--envoy-admin-addr", admins[name])...)
	}
	// The same job under another name, which the gateway may call and which may not call api.
	stranger := strings.NewReplacer(`"web"`, `"stranger"`, `=web"`, `=stranger"`, "web.test", "stranger.test", admins["web"], rig.Local(rig.FreePort(t)))
	runJSON(t, nomad, stranger.Replace(jobs["web"]))
	expectPastedTasksAreInjectedOnes(t, nomad)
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
	runJSON(t, nomad, strings.Replace(jobs["web"], "muster.host=web.test", "muster.host=web.test,www.test", 1))
	gateway.request("www.test", "/").AwaitStatus(t, http.StatusOK)
	if nomad.AwaitAllocation(t, "web", rig.Running).ID != web.ID || connections() <= before {
		t.Error("an edit of tags restarted the sidecar")
	}
	awaitRestarts(t, server, map[string][]rig.Change{"api": nil, "web": nil, "edge": nil})

	// A key that is gone means the default.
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
		runOnHost(t, nomad, name, "--var", "network=bridge", "--nomad-ready-port", "ready",
			"--xds-addr", rig.Address(rig.BridgeHostIP, port), "--xds-ca", tls.CAFile, "--xds-server-name", "muster.test")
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
