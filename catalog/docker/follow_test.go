package docker

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/catalog/internal/remote/remotetest"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/model/fleet"
)

const (
	served, unserved = "web=[172.17.0.2:80]", "web=[]"
	// retried outlasts the longest pause between two attempts.
	retried = 8 * time.Second
)

var (
	web = container{name: "web", labels: routed, networks: onBridge, ports: "80/tcp>0.0.0.0:8000"}
	api = container{name: "api", networks: "bridge=172.17.0.3", ports: "80/tcp>0.0.0.0:8001"}
)

func TestEventsAreFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newFakeEngine()
		o, _ := follow(t, engine)
		engine.takeRequests()
		for _, step := range []struct{ action, state, health, want string }{
			{"start", "running", "starting", unserved},
			{"health_status: healthy", "running", "healthy", served},
			{"pause", "paused", "healthy", unserved},
			{"unpause", "running", "healthy", served},
			{"health_status", "running", "unhealthy", unserved},
			{"die", "restarting", "", ""},
			{"start", "running", "", served},
			{"exec_start: cat " + secret, "paused", "", served},
			{"stop", "stopping", "", unserved},
			{"died", "exited", "", ""},
		} {
			c := web
			c.state, c.health = step.state, step.health
			engine.sendLine("not JSON")
			engine.change(c, step.action)
			remotetest.Pass(moment)
			o.expect(step.want, "")
		}
		if !o.last.Orderly {
			t.Error("the brake may hold the end of a container")
		}
		if requests := slices.Compact(engine.takeRequests()); !slices.Equal(requests, []string{"GET /containers/" + web.id() + "/json"}) {
			t.Errorf("the events cost the requests %q", requests)
		}
	})
}

func TestANetworkThatIsAttachedLaterIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := web
		c.labels += "muster.docker.network=front"
		engine := newFakeEngine(c)
		o, _ := follow(t, engine)
		o.expect(served, "names the network")
		c.networks += " front=172.19.0.2"
		engine.put(c)
		engine.send("network", "connect", "id-of-front", object{"container": c.id()})
		remotetest.Pass(moment)
		o.expect("web=[172.19.0.2:80]", "")

		// This is Podman's form of the event.
		c.networks = onBridge
		engine.put(c)
		engine.send("network", "disconnect", c.id(), object{"network": "front"})
		remotetest.Pass(moment)
		o.expect(served, "names the network")
	})
}

func TestAContainerThatDiesIsDroppedBeforeItIsInspected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newFakeEngine(web)
		o, _ := follow(t, engine)
		engine.setFault("/containers/"+web.id()+"/json", remotetest.Hang)
		engine.send("container", "die", web.id(), nil)
		remotetest.Pass(moment)
		o.expect("", "")
	})
}

func TestAPauseCountsAtOnceAndAFailedInspectionIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const other = "api=[172.17.0.3:80] "
		engine, path := newFakeEngine(api, web), "/containers/"+web.id()+"/json"
		o, _ := follow(t, engine)
		engine.setFault(path, remotetest.Hang)
		engine.send("container", "pause", web.id(), nil)
		remotetest.Pass(moment)
		o.expect(other+unserved, "")
		remotetest.Pass(2 * shortTimeout)
		o.expect(other+unserved, "cannot be inspected")
		engine.setFault(path, nil)
		remotetest.Pass(unreadablePoll)
		o.expect(other+served, "")
	})
}

func TestASlowReadDoesNotUndoALaterEvent(t *testing.T) {
	for action, want := range map[string]string{"die": "", "pause": " " + unserved} {
		t.Run(action, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				engine := newFakeEngine(api, web)
				o, _ := follow(t, engine)
				// The full read for a new stream has found web running, and waits for api.
				engine.setFault("/containers/"+api.id()+"/json", remotetest.Hang)
				engine.sendLine("")
				remotetest.Pass(time.Second)
				engine.setFault("/containers/"+web.id()+"/json", remotetest.Hang)
				engine.send("container", action, web.id(), nil)
				remotetest.Pass(shortTimeout)
				o.expect("api=[172.17.0.3:80]"+want, "container api cannot be inspected")
			})
		})
	}
}

func TestOnlyAStoppingSignalDrains(t *testing.T) {
	for _, c := range []struct{ stopSignal, sent, want string }{
		{"", "15", unserved}, {"", "9", unserved}, {"", "1", served}, {"", "28", served}, {"", "", served},
		{"SIGQUIT", "3", unserved}, {"WINCH", "28", unserved}, {"10", "10", unserved}, {"SIGRTMIN+3", "37", unserved}, {"SIGQUIT", "10", served},
	} {
		t.Run(c.stopSignal+" "+c.sent, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stoppable := web
				stoppable.stopSignal = c.stopSignal
				engine := newFakeEngine(stoppable)
				o, _ := follow(t, engine)
				engine.setFault("/containers/"+web.id()+"/json", remotetest.Hang)
				engine.kill(web, c.sent)
				remotetest.Pass(moment)
				o.expect(c.want, "")
			})
		})
	}
}

func TestADrainEndsWithARestartOrLongAfterTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := web
		c.stopTimeout = new(120)
		engine := newFakeEngine(c)
		o, _ := follow(t, engine)
		engine.kill(c, "15")
		remotetest.Pass(stopMargin + 110*time.Second)
		o.expect(unserved, "")
		remotetest.Pass(2 * remote.ConfirmInterval)
		o.expect(served, "")

		engine.kill(c, "15")
		remotetest.Pass(moment)
		o.expect(unserved, "")
		c.started = time.Now()
		engine.change(c, "start")
		remotetest.Pass(moment)
		o.expect(served, "")
	})
}

func TestMissedEventsAreMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newFakeEngine()
		o, _ := follow(t, engine)
		engine.put(web)
		remotetest.Pass(25 * time.Second)
		o.expect("", "")
		remotetest.Pass(5 * time.Second)
		o.expect(served, "")

		engine.remove(web)
		engine.sendLine("")
		remotetest.Pass(moment)
		o.expect("", "")
	})
}

func TestASocketProxyThatAllowsOnlyContainers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newFakeEngine()
		engine.version = fallbackVersion
		for _, path := range []string{"/_ping", "/events", "/networks"} {
			engine.setFault(path, remotetest.Refuse(http.StatusForbidden, ""))
		}
		o, _ := follow(t, engine)
		engine.put(web)
		remotetest.Pass(streamlessPoll)
		o.expect(served, "warning: it gives no event stream: "+localEngine+" answered 403: Forbidden (a socket proxy must allow GET /events)")
		engine.setFault("/events", nil)
		remotetest.Pass(retried)
		o.expect(served, "")
		for _, request := range engine.takeRequests() {
			if !strings.HasPrefix(request, "GET ") && request != "HEAD /_ping" {
				t.Errorf("the source sent %s", request)
			}
		}
	})
}

func answering(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func TestAFailingEngineKeepsItsStateAndMayComeBackUpgraded(t *testing.T) {
	for cause, fault := range map[string]http.HandlerFunc{
		"answered 503":        remotetest.Refuse(http.StatusServiceUnavailable, ""),
		"answered 403":        remotetest.Refuse(http.StatusForbidden, ""),
		"no answer in time":   remotetest.Hang,
		"not of Docker's API": answering("<html>"),
		"without a valid ID":  answering(`[{"Id":"../info"}]`),
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				engine := newFakeEngine(web)
				o, server := follow(t, engine)
				server.SetFault(fault)
				engine.sendLine("")
				remotetest.Pass(time.Minute)
				o.expect(served, cause)

				engine.edit(func() { engine.version, engine.containers = "1.52", []container{api} })
				server.SetFault(nil)
				remotetest.Pass(shortTimeout + retried)
				o.expect("api=[172.17.0.3:80]", "")
				engine.change(web, "start")
				remotetest.Pass(listTimeout + retried)
				o.expect("api=[172.17.0.3:80] "+served, "")
			})
		})
	}
}

func TestOneBadContainerHarmsOnlyItself(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"hung": remotetest.Hang, "refused": remotetest.Refuse(http.StatusInternalServerError, ""), "malformed": answering(`{"Config":7}`), "empty": answering(`{}`),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				engine := newFakeEngine(web)
				o, _ := follow(t, engine)
				engine.setFault("/containers/"+web.id()+"/json", fault)
				engine.change(web, "health_status")
				engine.change(api, "start")
				remotetest.Pass(2*shortTimeout + moment)
				o.expect("api=[172.17.0.3:80] "+served, "error: container web cannot be inspected")
				engine.remove(web)
				remotetest.Pass(time.Minute)
				o.expect("api=[172.17.0.3:80]", "")
			})
		})
	}
}

// twoEngines are remote, and each runs web.
type twoEngines struct {
	network remotetest.Network
	a, b    *fakeEngine
	serverB *remotetest.Server
}

func startTwoEngines(t *testing.T) twoEngines {
	two := twoEngines{network: remotetest.Network{}, a: newFakeEngine(web), b: newFakeEngine(web)}
	two.network.Serve(t, engineA, two.a)
	two.serverB = two.network.Serve(t, engineB, two.b)
	return two
}

func (two twoEngines) open(t *testing.T) catalog.Source {
	return open(t, two.network, Options{Address: "tcp://" + engineA + ", tcp://" + engineB}, process{})
}

func TestAContainerIsNotExposedByItsNamesakeOnAnotherEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		two, unlabelled := startTwoEngines(t), web
		unlabelled.labels = ""
		two.b.put(unlabelled)
		o := newObserver(t, "", fleet.Tags{}).watch(two.open(t))
		o.expect("web=[192.0.2.1:8000]", "one of the same name on another engine")

		two.b.change(web, "start")
		remotetest.Pass(moment)
		o.expect("web=[192.0.2.1:8000 192.0.2.2:8000]", "")
	})
}

func TestAnEngineThatIsDownHoldsBackNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		two := startTwoEngines(t)
		two.serverB.SetFault(remotetest.Hang)
		o := newObserver(t, "", fleet.Tags{}).watch(two.open(t))
		o.expect("", "")
		remotetest.Pass(startWait)
		o.expect("web=[192.0.2.1:8000]", "failure: ")

		two.serverB.SetFault(nil)
		remotetest.Pass(retried)
		o.expect("web=[192.0.2.1:8000 192.0.2.2:8000]", "")

		two.serverB.SetFault(remotetest.Hang)
		remotetest.Pass(remote.ConfirmInterval + 2*shortTimeout)
		two.a.change(api, "start")
		remotetest.Pass(moment)
		o.expect("api=[192.0.2.1:8001] web=[192.0.2.1:8000 192.0.2.2:8000]", "error: cannot read http://"+engineB)
		if o.failure != nil {
			t.Errorf("the whole source fails with %v", o.failure)
		}
	})
}

func TestAnEngineThatIsDownAtARestartKeepsItsSavedState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		two, folder := startTwoEngines(t), t.TempDir()
		run := func(wantInstances int) {
			t.Helper()
			watcher, err := watch.New(watch.Options{Sources: []catalog.Source{two.open(t)}, StateDir: folder})
			if err != nil {
				t.Fatal(err)
			}
			defer remote.Start(t.Context(), func(ctx context.Context) { watcher.Run(ctx, func(watch.Change) {}) })()
			remotetest.Pass(time.Second)
			if status := watcher.Sources()[0]; !status.Ready || status.Error != "" || status.Instances != wantInstances {
				t.Errorf("the source is %+v, want %d instances", status, wantInstances)
			}
		}
		run(2)
		two.serverB.SetFault(remotetest.Refuse(http.StatusBadGateway, ""))
		two.a.put(api)
		two.a.setFault("/containers/"+web.id()+"/json", remotetest.Refuse(http.StatusInternalServerError, ""))
		run(3)
		run(3)
		two.serverB.SetFault(nil)
		two.b.remove(web)
		run(2)
	})
}

// After a reboot, other containers have the IPs of those that have ended.
func TestContainersThatEndedWhileMusterWasDownAreNotHeld(t *testing.T) {
	for name, left := range map[string][]container{"one is left": {api}, "none is left": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				engine, network, folder := newFakeEngine(), remotetest.Network{}, t.TempDir()
				network.Serve(t, localSocket, engine)
				for i := range 12 {
					engine.put(container{name: fmt.Sprint("web", i), labels: routed, networks: fmt.Sprint("bridge=172.17.0.", i+2), ports: "80/tcp"})
				}
				run := func() {
					t.Helper()
					watcher, err := watch.New(watch.Options{Sources: []catalog.Source{open(t, network, Options{}, process{})}, StateDir: folder})
					if err != nil {
						t.Fatal(err)
					}
					defer remote.Start(t.Context(), func(ctx context.Context) { watcher.Run(ctx, func(watch.Change) {}) })()
					remotetest.Pass(time.Second)
					if held := watcher.Release(); len(held) > 0 {
						t.Errorf("there was something to release: %q", held)
					}
				}
				run()
				engine.edit(func() { engine.containers = left })
				run()
			})
		})
	}
}

func TestASingleReadNeedsEveryEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		two := startTwoEngines(t)
		two.serverB.SetFault(remotetest.Refuse(http.StatusBadGateway, ""))
		watcher, err := watch.New(watch.Options{Sources: []catalog.Source{two.open(t)}})
		if err == nil {
			_, err = watcher.Read(t.Context())
		}
		if err == nil || !strings.Contains(err.Error(), engineB+" answered 502") {
			t.Errorf("the read ends with %v", err)
		}
	})
}
