package nomad

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
)

func TestOnlyLiveWorkPasses(t *testing.T) {
	status := func(client string) func(*wireAllocation) { return func(a *wireAllocation) { a.ClientStatus = client } }
	app := func(state wireTaskState) func(*wireAllocation) {
		return func(a *wireAllocation) { a.TaskStates["app"] = state }
	}
	for want, change := range map[string]func(*wireAllocation){
		"its allocation is stopping":                              func(a *wireAllocation) { a.DesiredStatus = "stop" },
		"its allocation was lost with its node":                   status(statusLost),
		"the registration is left over: its allocation is failed": status("failed"),
		"its node is disconnected from Nomad's servers":           status(statusUnknown),
		`task "app" is pending`:                                   app(wireTaskState{State: statusPending}),
		`task "app" has exited, and its restart is pending`:       app(wireTaskState{State: statusPending, Restarts: 1}),
		`task "app" has failed`:                                   app(wireTaskState{State: "dead", Failed: true}),
		"its main tasks have ended":                               app(wireTaskState{State: "dead"}),
	} {
		inBubble(t, want, func(t *testing.T) {
			nomad := newFake()
			nomad.run(running("a", "web"))
			o := follow(t, nomad, Options{})
			nomad.putAllocation(running("a", "web", change))
			o.expect("web:a (" + want + ")")
			follow(t, nomad, Options{}).expect("web:a (" + want + ")")
			if o.instances("web")[0].Conditions[0].OwnCheck {
				t.Error("Envoy's check could overrule it")
			}
		})
	}
}

func TestASidecarsTaskThatDoesNotRunIsAFindingAboutTheSidecar(t *testing.T) {
	for task, want := range map[string]string{
		"muster-sidecar":       `web:a (its sidecar's task "muster-sidecar" is not running)`,
		"muster-sidecar-web":   `web:a (its sidecar's task "muster-sidecar-web" is not running)`,
		"muster-sidecar-admin": "web:a",
		"log-shipper":          "web:a",
	} {
		inBubble(t, task, func(t *testing.T) {
			in := func(state string) wireAllocation {
				return running("a", "web", func(a *wireAllocation) {
					a.Job.TaskGroups[0].Tasks[1].Name, a.TaskStates[task] = task, wireTaskState{State: state}
				})
			}
			nomad := newFake()
			nomad.run(in(statusRunning))
			o := follow(t, nomad, Options{})
			o.expect("web:a")
			nomad.putAllocation(in(statusPending))
			o.expect(want)
			if found := o.instances("web")[0].Conditions; len(found) > 0 && !found[0].OfSidecar {
				t.Error("it would take out an instance that is dialled directly")
			}
			nomad.putAllocation(in(statusRunning))
			o.expect("web:a")
		})
	}
}

func TestARegistrationWithNoAllocationStaysOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.register(registrationOf(running("a", "web")))
		follow(t, nomad, Options{}).expect("web:a (the registration is left over: its allocation no longer exists)")
	})
}

func TestKeepDisconnectedOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web", checked, deployed)
		nomad.run(a)
		o := follow(t, nomad, Options{KeepDisconnected: true})
		a.ClientStatus = statusUnknown
		nomad.putNode(wireNode{ID: "n1", Status: "disconnected"})
		nomad.putAllocation(a)
		o.expect("web:a")
		follow(t, nomad, Options{KeepDisconnected: true}).expect("web:a")
	})
}

func TestPairs(t *testing.T) {
	for _, test := range []struct {
		mode, port string
		bridge     bool
		registered catalog.Address
		want       string
	}{
		{"auto", "http", false, catalog.Address{Host: "10.0.0.1", Port: 21000}, "host 10.0.0.1:21000, driver <nil>"},
		{"host", "7000", false, catalog.Address{Port: 7000}, "host :7000, driver <nil>"},
		{"auto", "http", false, catalog.Address{Host: "10.9.0.2", Port: 8080}, "host 10.0.0.1:21000, driver 10.9.0.2:8080"},
		{"driver", "8080", false, catalog.Address{Host: "10.9.0.2", Port: 8080}, "host 10.0.0.1:21000, driver 10.9.0.2:8080"},
		{"driver", "9000", false, catalog.Address{Host: "fd00::2", Port: 9000}, "host <nil>, driver [fd00::2]:9000"},
		{"auto", "http", true, catalog.Address{Host: "10.0.0.1", Port: 21000}, "host 10.0.0.1:21000, driver 172.26.64.2:8080"},
		{"alloc", "http", true, catalog.Address{Host: "172.26.64.2", Port: 8080}, "host 10.0.0.1:21000, driver 172.26.64.2:8080"},
		{"alloc", "9000", true, catalog.Address{Host: "172.26.64.2", Port: 9000}, "host <nil>, driver 172.26.64.2:9000"},
	} {
		inBubble(t, fmt.Sprint(test.mode, test.port, test.bridge), func(t *testing.T) {
			nomad, a := newFake(), running("a", "web")
			if serviceOf(&a).AddressMode, serviceOf(&a).PortLabel = test.mode, test.port; test.bridge {
				a.AllocatedResources.Shared.Networks, a.NetworkStatus.Address = []wireNetwork{{Mode: "bridge"}}, "172.26.64.2"
			}
			r := registrationOf(a)
			r.Address, r.Port = test.registered.Host, int(test.registered.Port)
			nomad.putAllocation(a)
			nomad.register(r)
			i := follow(t, nomad, Options{}).instances("web")[0]
			if got := fmt.Sprintf("host %v, driver %v", i.Host, i.Driver); got != test.want || i.Address != test.registered || i.Node.Address != "10.0.0.1" {
				t.Errorf("got %s in %+v, want %s", got, i, test.want)
			}
		})
	}
}

func TestACanaryIsOneOnlyWithItsOwnTagsAndUntilItIsPromoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		canary := func(tags ...string) func(*wireAllocation) {
			return func(a *wireAllocation) {
				a.DeploymentStatus.Canary, serviceOf(a).Tags, serviceOf(a).CanaryTags = true, []string{"main"}, tags
			}
		}
		nomad, a := newFake(), running("a", "web", canary("next"))
		nomad.run(running("b", "untagged", canary()), running("c", "alike", canary("main")))
		nomad.putAllocation(a)
		o := follow(t, nomad, Options{})
		expect := func(service string, canary bool, tag string) {
			t.Helper()
			pass(100 * latency)
			if i := o.instances(service)[0]; i.Canary != canary || !slices.Equal(i.Tags, []string{tag}) {
				t.Errorf("%s has canary %t and tags %q", service, i.Canary, i.Tags)
			}
		}
		expect("untagged", false, "main")
		expect("alike", false, "main")
		expect("web", true, "next")
		r := registrationOf(a)
		r.Tags = []string{"next"}
		nomad.register(r)
		expect("web", true, "next")
		// The client has yet to register the other tags.
		a.DeploymentStatus.Canary = false
		nomad.putAllocation(a)
		expect("web", false, "main")
	})
}

func TestACanaryKeepsTheTagsOfItsSidecarThatItDoesNotSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		canary := func(tags ...string) func(*wireAllocation) {
			return func(a *wireAllocation) {
				a.DeploymentStatus.Canary, serviceOf(a).Tags, serviceOf(a).CanaryTags = true, tags, []string{"Muster.Upstream.db=2"}
			}
		}
		nomad := newFake()
		nomad.putAllocation(running("a", "meshed", canary("muster.host=a.test", "muster.allow=web", "muster.upstream.db=1", "muster.upstream.api=${NOMAD_PORT_http}")))
		nomad.putAllocation(running("b", "plain", canary("muster.protocol=http")))
		o := follow(t, nomad, Options{})
		for service, want := range map[string][]string{
			"meshed": {"Muster.Upstream.db=2", "muster.allow=web", "muster.upstream.api=8080"},
			"plain":  {"Muster.Upstream.db=2"},
		} {
			if got := o.instances(service)[0].Tags; !slices.Equal(got, want) {
				t.Errorf("%s has tags %q, want %q", service, got, want)
			}
		}
	})
}

func TestAnUnregisteredInstanceHasItsVariablesFilledIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		a := running("0123456789", "web", func(a *wireAllocation) {
			a.Job.Meta, a.Job.TaskGroups[0].Meta = map[string]string{"tier": "job"}, map[string]string{"tier": "group"}
			serviceOf(a).Name = "${NOMAD_JOB_NAME}"
			serviceOf(a).Tags = []string{"${NOMAD_META_tier}/${NOMAD_META_TIER}", "${meta.rack}@${node.unique.name}", "${NOMAD_HOST_PORT_http}:${NOMAD_PORT_http}", "${NOMAD_SHORT_ALLOC_ID}-${NOMAD_ALLOC_INDEX}"}
		})
		unknown := running("b", "db", func(a *wireAllocation) { serviceOf(a).Tags = []string{"muster.allow=${CALLERS}"} })
		nomad.putAllocation(a)
		nomad.putAllocation(unknown)
		o := follow(t, nomad, Options{})
		o.expect("web:0123456789 (unregistered)")
		i := o.instances("web")[0]
		if diff := cmp.Diff([]string{"group/group", "r7@node1", "21000:8080", "01234567-3"}, i.Tags); diff != "" || i.ID != registrationOf(a).ID {
			t.Errorf("instance %s: %s", i.ID, diff)
		}

		// Once seen, a registration is remembered as it was.
		r := registrationOf(unknown)
		r.Tags = []string{"muster.allow=web"}
		nomad.register(r)
		o.expect("db:b web:0123456789 (unregistered)")
		nomad.deregister(r)
		if o.expect("db:b (unregistered) web:0123456789 (unregistered)"); !slices.Equal(o.instances("db")[0].Tags, r.Tags) {
			t.Errorf("its tags are now %q", o.instances("db")[0].Tags)
		}
	})
}

func TestAJobsSecretsAreNotKept(t *testing.T) {
	var wire wireAllocation
	err := json.Unmarshal([]byte(`{"TaskGroup": "g", "Job": {"VaultToken": "secret", "Meta": {"used": "public", "unused": "secret"}, "TaskGroups": [{"Name": "g", "Tasks": [{
		"Name": "app", "Env": {"KEY": "secret"}, "Config": {"args": ["secret"]}, "Templates": [{"EmbeddedTmpl": "secret"}],
		"Services": [{"Provider": "nomad", "Tags": ["${NOMAD_META_used}"], "Checks": [{"Header": {"Authorization": ["secret"]}}]}]}]}]}}`), &wire)
	if err != nil {
		t.Fatal(err)
	}
	a := newAllocation(wire, groupOf(&wire))
	if kept := fmt.Sprintf("%+v %+v", *a, *a.group); a.Job != nil || strings.Contains(kept, "secret") || !strings.Contains(kept, "public") {
		t.Errorf("kept %s", kept)
	}
}
