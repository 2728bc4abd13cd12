package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// dockerStage is a Docker engine of the test's own, with Muster and a gateway on it.
type dockerStage struct {
	engine *rig.Docker
	server *rig.Server
	// gateway is the address of the listener "web".
	gateway string
}

// start runs the application in a container. Its labels have spaces between them, and ' for `.
func (s dockerStage) start(t *testing.T, name, labels string, options ...string) *rig.Container {
	t.Helper()
	args := []string{"--name", name}
	for label := range strings.FieldsSeq(labels) {
		args = append(args, "--label", strings.ReplaceAll(label, "'", "`"))
	}
	// The options after "--" are the application's.
	split := slices.Index(append(options, "--"), "--")
	return s.engine.Run(t, slices.Concat(args, options[:split], []string{s.engine.AppImage(t), "-name", name}, options[min(split+1, len(options)):])...)
}

func (s dockerStage) docker(t *testing.T, args ...string) {
	t.Helper()
	s.engine.Command(args...).Output(t)
}

func (s dockerStage) to(host string) rig.Request { return rig.Request{To: s.gateway, Host: host} }

// withHealthCheck has the engine ask the application's /health.
var withHealthCheck = []string{"--expose=8080", "--health-cmd=/app -get http://127.0.0.1:8080/health", "--health-interval=300ms", "--health-retries=2"}

const dockerGateway = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    expose_by_default: true
    traefik: {default_rule: %q, constraints: [%q]}
    listeners:
      - {name: web, address: %q}
      - {name: db, address: %q, protocol: tcp, routes: named}
`

func TestContainersAnswerAlikeThroughTraefikAndMuster(t *testing.T) {
	t.Parallel()
	const (
		defaultRule = "Host(`{{ normalize .Name }}.test`){{ with index .Labels \"team\" }} || Host(`{{ normalize $.ContainerName }}.{{ . }}`){{ end }}"
		constraint  = "!Label(`zone`, `private`)"
		ofShop      = "com.docker.compose.project=my_shop com.docker.compose.service=web"
		router      = " traefik.http.routers."
		service     = " traefik.http.services."
		pooled      = router + "pool.rule=Host('pool.test')" + service + "pool.loadbalancer.server.port=8080"
	)
	s := dockerStage{engine: rig.StartDocker(t)}
	first, second, lan := s.engine.BridgeNetwork(t), s.engine.BridgeNetwork(t), s.engine.MacvlanNetwork(t)
	hostPort := fmt.Sprint(rig.FreePort(t))
	s.start(t, "my_plain.app", "team=red", "--expose=9090", "--expose=8080", "--publish=127.0.0.1::8080", "--", "-listen", ":8080,:9090")
	s.start(t, "replica-1", ofShop, "--expose=8080")
	s.start(t, "replica-2", ofShop, "--expose=8080")
	s.start(t, "on-lan", service+"lan.loadbalancer.server.port=8080", "--network", lan.Name)
	s.start(t, "unasked", "", "--expose=8080", "--network", lan.Name)
	s.start(t, "disabled", "traefik.enable=false", "--expose=8080")
	s.start(t, "private", "zone=private", "--expose=8080")
	s.start(t, "blue", pooled+" traefik.http.middlewares.strip.stripprefix.prefixes=/api")
	s.start(t, "green", pooled)
	s.start(t, "ports", router+"a.rule=Host('ports.test')"+router+"a.service=a"+service+"a.loadbalancer.server.port=8080"+
		router+"b.rule=Host('ports.test')&&PathPrefix('/api')"+router+"b.service=b@docker"+router+"b.middlewares=strip@docker"+service+"b.loadbalancer.server.port=9090"+
		router+"c.rule=Host('closed.test')"+router+"c.service=pool@docker"+router+"c.middlewares=office traefik.http.middlewares.office.ipallowlist.sourcerange=192.0.2.0/24",
		"--", "-listen", ":8080,:9090")
	s.start(t, "database", "traefik.tcp.routers.db.rule=HostSNI('*') traefik.tcp.routers.db.entrypoints=db", "--expose=8080")
	s.start(t, "two-networks", "traefik.docker.network="+second.Name, "--expose=8080", "--network", first.Name)
	s.docker(t, "network", "connect", second.Name, "two-networks")
	s.start(t, "on-host", service+"host.loadbalancer.server.port="+hostPort, "--network=host", "--", "-listen", "127.0.0.1:"+hostPort)
	s.start(t, "portless", "", "--", "-listen", "")
	s.start(t, "guest", service+"guest.loadbalancer.server.port=7070", "--network=container:portless", "--", "-listen", ":7070")
	s.start(t, "asleep", "traefik.docker.allownonrunning=true", "--expose=8080")
	s.start(t, "ended", "", "--expose=8080")
	s.docker(t, "kill", "asleep", "ended")

	web, db := rig.FreePort(t), rig.FreePort(t)
	rig.StartTraefikWith(t, "--providers.docker.endpoint="+s.engine.Host, "--providers.docker.defaultrule="+defaultRule, "--providers.docker.constraints="+constraint,
		"--entrypoints.web.asdefault", "--entrypoints.web.address="+rig.Address(traefikIP, web), "--entrypoints.db.address="+rig.Address(traefikIP, db))
	config := fmt.Sprintf(dockerGateway, defaultRule, constraint, rig.Address(envoyIP, web), rig.Address(envoyIP, db))
	s.server = rig.Serve(t, "--docker", s.engine.Host, "--config", rig.WriteFile(t, "muster.yaml", config))
	s.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	s.server.AwaitSynced(t, 1)
	rig.Request{To: rig.Address(traefikIP, web), Host: "guest.test"}.AwaitStatus(t, http.StatusOK)

	for probe, want := range map[string]string{
		"my-plain-app.test": "200 my_plain.app", "my-plain-app.red": "200 my_plain.app", "web-my-shop.test": "200 replica-2", "replica-1.test": "404",
		"disabled.test": "404", "private.test": "404", "portless.test": "404", "ended.test": "404", "asleep.test": "503",
		"pool.test": "200 green", "ports.test": ":8080 /", "ports.test/api/x": ":9090 /x", "closed.test": "403",
		"database.test": "404", "db": "200 database", "two-networks.test": strings.TrimSuffix(second.HostIP, "1"), "on-host.test": hostPort, "guest.test": ":7070",
		"on-lan.test": "200 on-lan", "unasked.test": "404",
	} {
		host, path, _ := strings.Cut(probe, "/")
		port := cmp.Or(map[string]int{"db": db}[probe], web)
		traefik := distinctAnswers(t, rig.Request{To: rig.Address(traefikIP, port), Host: host, Path: "/" + path})
		muster := distinctAnswers(t, rig.Request{To: rig.Address(envoyIP, port), Host: host, Path: "/" + path})
		if traefik != muster || !strings.Contains(traefik, want) {
			t.Errorf("%s: Traefik answers %q and Muster %q, want both with %q", probe, traefik, muster, want)
		}
	}
	s.server.AwaitNoProblems(t)
	t.Run("a remote engine behind a socket proxy", s.readThroughSocketProxy)
}

func (s dockerStage) readThroughSocketProxy(t *testing.T) {
	allowed := regexp.MustCompile(`^(HEAD /_ping|GET /v[\d.]+/containers/(\w+/)?json)$`)
	toSocket := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "docker"}) },
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(s.engine.Host, "unix://"))
		}},
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !allowed.MatchString(r.Method + " " + r.URL.Path) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		toSocket.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	config := fmt.Sprintf("docker: {address: %q, hosts: {%[1]q: 127.0.0.1}}", "tcp://"+proxy.Listener.Addr().String())
	endpoints := rig.Decode[[]rig.Endpoint](t, rig.Muster("endpoints", "--json", "--config", rig.WriteFile(t, "muster.yaml", config)).Output(t))
	serving := slices.DeleteFunc(endpoints, func(e rig.Endpoint) bool { return !e.Serving })
	if len(serving) != 1 {
		t.Fatalf("dialled are %+v, want only the container that publishes a port", serving)
	}
	rig.Request{To: rig.Address(serving[0].Address, serving[0].Port)}.AwaitBackends(t, "my_plain.app")
}

// distinctAnswers repeats a request, and describes who answered it, at which address and for which path.
func distinctAnswers(t *testing.T, request rig.Request) string {
	t.Helper()
	answers := map[string]bool{}
	for range 12 {
		response, err := request.Try()
		rig.Check(t, err)
		answers[fmt.Sprintln(response.Status, response.Backend(), response.Header.Get(rig.AddressHeader), response.Header.Get("X-Request-Target"))] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(answers)), "")
}

func TestContainersAreFollowed(t *testing.T) {
	t.Parallel()
	s := dockerStage{engine: rig.StartDocker(t), gateway: rig.Local(rig.FreePort(t))}
	// With no full read in the test's time, each change has to come from its event.
	config := rig.WriteFile(t, "muster.yaml", "docker: {poll_interval: 1h}")
	s.server = rig.Serve(t, "--docker", s.engine.Host, "--gateway", "edge="+s.gateway, "--dialect", "traefik", "--config", config)
	s.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	s.server.AwaitSynced(t, 1)

	t.Run("replacement", func(t *testing.T) {
		s.replaceUnderLoad(t, "native", "muster.host=native.test com.docker.compose.project=p com.docker.compose.service=native")
		s.replaceUnderLoad(t, "pooled", "traefik.enable=true traefik.http.routers.pooled.rule=Host('pooled.test') traefik.http.services.pooled.loadbalancer.server.port=8080")
	})
	t.Run("health, pauses and signals", s.followStates)
	t.Run("a later network", s.followNetworks)
	t.Run("the engine goes down", s.surviveOutage)
}

// replaceUnderLoad replaces a container in each way that one can end, while requests go on.
func (s dockerStage) replaceUnderLoad(t *testing.T, name, labels string) {
	request, old := s.to(name+".test"), name+"-0"
	// The event of a stop is sent with its signal. An application that closed its connections at once could meet a request on its way.
	s.start(t, old, labels, append(withHealthCheck, "--", "-linger", "1s")...)
	request.AwaitBackends(t, old)
	slow := request
	slow.Path, slow.Method = "/slow?for=30ms", http.MethodPost
	// Only a container that is stopped in order can finish a request that may not be sent again.
	stopPosts := slow.KeepSending(t)
	defer request.KeepSending(t)()
	for i, end := range [][]string{{"stop"}, {"rm", "--force"}} {
		next := fmt.Sprint(name, "-", i+1)
		s.start(t, next, labels, withHealthCheck...)
		request.AwaitBackends(t, old, next)
		if i == 1 {
			stopPosts()
		}
		s.docker(t, append(end, old)...)
		request.AwaitBackends(t, next)
		old = next
	}
	s.server.AwaitNoProblems(t)
}

func (s dockerStage) followStates(t *testing.T) {
	const labels = "muster.host=states.test muster.docker.service=states"
	request := s.to("states.test")
	s.start(t, "steady", labels, "--expose=8080")
	moody := s.start(t, "moody", labels, append(withHealthCheck, "--", "-linger", "1h")...)
	request.AwaitBackends(t, "steady", "moody")
	expectOut := func(reason string) {
		t.Helper()
		s.server.AwaitExcluded(t, "states", reason)
		request.AwaitBackends(t, "steady")
	}

	direct := rig.Address(moody.IP(t, "bridge"), 8080)
	rig.Request{To: direct, Path: "/health/fail"}.Expect(t, http.StatusOK)
	expectOut("unhealthy")
	rig.Request{To: direct, Path: "/health/pass"}.Expect(t, http.StatusOK)
	request.AwaitBackends(t, "steady", "moody")

	// Docker can stall on a container that is paused during its health check, so this is the one without.
	s.docker(t, "pause", "steady")
	s.server.AwaitExcluded(t, "states", "paused")
	request.AwaitBackends(t, "moody")
	s.docker(t, "unpause", "steady")
	// This signal is not the one that stops it, so it goes on serving below.
	s.docker(t, "kill", "--signal=WINCH", "steady")
	request.AwaitBackends(t, "steady", "moody")

	// It goes on listening after the signal, so only the event can take it out.
	s.docker(t, "kill", "--signal=TERM", "moody")
	expectOut("stopping")
	rig.Request{To: direct}.Expect(t, http.StatusOK)
	s.docker(t, "restart", "-t=0", "moody")
	request.AwaitBackends(t, "steady", "moody")
}

func (s dockerStage) followNetworks(t *testing.T) {
	later := s.engine.MacvlanNetwork(t)
	container := s.start(t, "late", "muster.host=late.test muster.docker.network="+later.Name, "--expose=8080")
	awaitOn := func(network string) {
		t.Helper()
		want := rig.Address(container.IP(t, network), 8080)
		rig.Await(t, "a request on "+network, func() error {
			response, err := s.to("late.test").Try()
			if got := response.Header.Get(rig.AddressHeader); err == nil && got != want {
				err = fmt.Errorf("it is answered with %d at %q, not at %s", response.Status, got, want)
			}
			return err
		})
	}
	awaitOn("bridge")
	s.server.AwaitProblem(t, "late", "names the network")
	s.docker(t, "network", "connect", later.Name, "late")
	awaitOn(later.Name)
	s.server.AwaitNoProblems(t)
	s.docker(t, "network", "disconnect", later.Name, "late")
	s.server.AwaitProblem(t, "late", "names the network")
	awaitOn("bridge")
}

func (s dockerStage) surviveOutage(t *testing.T) {
	const labels = "muster.host=outage.test muster.port=8080 muster.docker.service=outage"
	request := s.to("outage.test")
	s.start(t, "before", labels)
	request.AwaitBackends(t, "before")
	defer request.KeepSending(t)()
	s.engine.Stop(t)
	s.server.AwaitProblem(t, "source docker", "cannot read")

	s.server.Stop()
	s.server.Start(t)
	s.server.AwaitEndpoint(t, "outage", func(e rig.Endpoint) bool { return e.Serving })

	s.engine.Start(t)
	s.server.AwaitNoProblems(t)
	s.start(t, "after", labels)
	request.AwaitBackends(t, "before", "after")
}
