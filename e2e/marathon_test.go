package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

func taskOf(b *rig.Backend) marathontest.Task {
	return marathontest.Task{ID: b.Name, Host: b.IP, Ports: []int{b.Port}, Health: marathontest.Passing}
}

func TestMarathonTasksAreFollowed(t *testing.T) {
	t.Parallel()
	leader, standby, gateway := marathontest.Start(t, marathontest.Options{}), marathontest.Start(t, marathontest.Options{}), newEdge(t)
	standby.Follow(leader)
	for _, member := range []*marathontest.Server{leader, standby} {
		member.RequireAuthorization("Basic bXVzdGVyOm9wZW4tc2VzYW1l")
	}
	first, second := rig.StartBackend(t, "web-1"), rig.StartBackend(t, "web-2")
	web := marathontest.App{ID: "/shop/web", Labels: map[string]string{"muster.host": "shop.test"}, HealthCheck: true, Tasks: []marathontest.Task{taskOf(first)}}

	// Every mix of the two addresses and the two ports answers, so that a wrong one would show.
	own, mapped := onDriverIP(t, "task-pair"), rig.StartBackend(t, "host-pair")
	rig.StartBackendAt(t, "task-ip-with-host-port", own.IP, mapped.Port)
	rig.StartBackendAt(t, "host-with-container-port", mapped.IP, own.Port)
	networked := func(name string, network marathontest.Network) marathontest.App {
		return marathontest.App{
			ID: "/" + name, Labels: map[string]string{"muster.host": name + ".test"}, Network: network,
			Ports: []marathontest.Port{{ContainerPort: own.Port, HostPort: new(0)}},
			Tasks: []marathontest.Task{{ID: name + "-1", Host: mapped.IP, Ports: []int{mapped.Port}, IPs: []string{own.IP}}},
		}
	}
	publish := func(to *marathontest.Server) {
		to.SetApps(web, networked("overlay", marathontest.Container), networked("bridged", marathontest.Bridge))
	}
	publish(leader)
	muster := func(args ...string) rig.Command {
		return rig.Muster(append(args, "--marathon", standby.URL+","+leader.URL, "--marathon-username", "muster")...).With("MUSTER_MARATHON_PASSWORD=open-sesame")
	}
	server := rig.StartServer(t, muster("serve", gateway.flag(), "--verbosity", "debug"))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("overlay.test", "/").AwaitBackends(t, "task-pair")
	gateway.request("bridged.test", "/").AwaitBackends(t, "host-pair")
	if got := muster("endpoints", "overlay", "--address-mode", "host").Output(t); !strings.Contains(got, mapped.Address) {
		t.Errorf("with the host forced, endpoints shows:\n%s", got)
	}

	request := gateway.request("shop.test", "/")
	request.AwaitBackends(t, "web-1")
	stop := request.KeepSending(t)
	web.Tasks = append(web.Tasks, taskOf(second))
	step := func(state string, health marathontest.Result, excluded string, backends ...string) {
		t.Helper()
		web.Tasks[1].State, web.Tasks[1].Health = state, health
		if publish(leader); excluded != "" {
			server.AwaitEndpoint(t, "shop-web", func(e rig.Endpoint) bool {
				return e.ID == "web-2" && !e.Serving && strings.Contains(e.Reason, excluded)
			})
		}
		request.AwaitBackends(t, backends...)
	}
	step("TASK_STAGING", 0, "TASK_STAGING", "web-1")
	step("TASK_RUNNING", 0, "no result yet", "web-1")
	step("TASK_RUNNING", marathontest.Passing, "", "web-1", "web-2")
	step("TASK_RUNNING", marathontest.Failing, "failing", "web-1")
	step("TASK_RUNNING", marathontest.Passing, "", "web-1", "web-2")
	step("TASK_KILLING", marathontest.Passing, "TASK_KILLING", "web-1")
	second.Stop()

	// The new leader has no results. The killed task's absence shows that its answer has been read.
	leader.SetFault(marathontest.NoLeader)
	standby.SetFault(marathontest.NoLeader)
	server.AwaitProblem(t, "source marathon", "503")
	web.Tasks = web.Tasks[:1]
	publish(standby)
	standby.Follow(nil)
	standby.SetFault(marathontest.BlankResults)
	rig.Await(t, "the new leader to be read", func() error {
		if source := server.Status(t).Sources[0]; source.Error != "" || source.Instances != 3 {
			return fmt.Errorf("the source is %+v", source)
		}
		return nil
	})
	server.AwaitSynced(t, 1)
	request.AwaitBackends(t, "web-1")
	stop()

	web.Tasks = nil
	publish(standby)
	request.AwaitStatus(t, http.StatusServiceUnavailable)
	if shown := server.Output() + server.Ask(t, "status", "--json"); strings.Contains(shown, "open-sesame") || strings.Contains(shown, marathontest.Secret) {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

func TestMarathonConsulTreeRoutesInBothSpellings(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{ACL: true}), newEdge(t)
	put := func(key, value string) {
		t.Helper()
		_, err := consul.API.KV().Put(&api.KVPair{Key: "marathon/" + key, Value: []byte(value)}, nil)
		rig.Check(t, err)
	}
	const task = `{%q: %q, "appId": "/shop/web", "host": %q, "ports": [%d], "taskStatus": %q}`
	put("shop-web", `{"id": "/shop/web", "ports": [10000], "labels": {"muster.host": "shop.test"}, "container": null}`)
	put("shop-web/tasks/a", fmt.Sprintf(task, "taskId", "old", "127.0.0.1", rig.StartBackend(t, "old").Port, "TASK_RUNNING"))
	token := consul.NewToken(t, "tree", `key_prefix "marathon/" { policy = "read" }`)
	server := rig.Serve(t, "--consul", consul.Addr, "--consul-token-file", rig.WriteFile(t, "token", token.SecretID),
		"--consul-kv-only", "--marathon-kv", "marathon", gateway.flag())
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge")
	request := gateway.request("shop.test", "/")
	request.AwaitBackends(t, "old")

	put("shop-web/tasks/b", fmt.Sprintf(task, "id", "new", "localhost", rig.StartBackend(t, "new").Port, ""))
	put("shop-web/tasks/c", `{"appId": "/shop/web", "ports": [1]}`)
	server.AwaitProblem(t, "app /shop/web", `task "c" gets no traffic: field "host" is missing`)
	request.AwaitBackends(t, "old", "new")
	for _, id := range []string{"old", "new"} {
		server.AwaitEndpoint(t, "shop-web", func(e rig.Endpoint) bool { return e.ID == id && e.Serving && e.Source == "marathon-kv" })
	}

	_, err := consul.API.KV().Delete("marathon/shop-web/tasks/a", nil)
	rig.Check(t, err)
	request.AwaitBackends(t, "new")
}

func TestMarathonCredentialsComeFromFiles(t *testing.T) {
	t.Parallel()
	marathon := marathontest.Start(t, marathontest.Options{})
	setTask := func(id string) {
		marathon.SetApps(marathontest.App{ID: "/web", Tasks: []marathontest.Task{{ID: id, Host: "127.0.0.1", Ports: []int{1}}}})
	}
	setTask("web-1")

	marathon.RequireAuthorization("Basic bXVzdGVyOm9wZW4tc2VzYW1l")
	withPassword := func(password string) rig.Command {
		return rig.Muster("endpoints", "--marathon", marathon.URL, "--marathon-username", "muster", "--marathon-password-file", rig.WriteFile(t, "password", password))
	}
	expectAll(t, withPassword("open-sesame\r\n").Output(t), "web-1")
	for password, want := range map[string]string{"open-barley": "401", "\n": "is empty"} {
		if result := withPassword(password).Run(t); result.Code != 1 || !strings.Contains(result.Stderr, want) || strings.Contains(result.Stderr, "open-") {
			t.Errorf("with the password %q: %+v", password, result)
		}
	}

	marathon.RequireAuthorization("token=first-sesame")
	token := rig.WriteFile(t, "token", "first-sesame\n")
	server := rig.Serve(t, "--marathon", marathon.URL, "--marathon-token-file", token, "--verbosity", "debug")
	server.AwaitEndpoint(t, "web", func(e rig.Endpoint) bool { return e.ID == "web-1" })
	marathon.RequireAuthorization("token=second-sesame")
	setTask("web-2")
	server.AwaitProblem(t, "source marathon", "401")
	server.AwaitEndpoint(t, "web", func(e rig.Endpoint) bool { return e.ID == "web-1" && e.Serving })
	rig.Rewrite(t, token, "second-sesame\n")
	server.AwaitEndpoint(t, "web", func(e rig.Endpoint) bool { return e.ID == "web-2" })
	if shown := server.Output() + server.Ask(t, "status", "--json"); strings.Contains(shown, "sesame") {
		t.Errorf("a token shows in:\n%s", shown)
	}
}
