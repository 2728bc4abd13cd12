package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

func TestSameTagsAsTraefik(t *testing.T) {
	t.Parallel()
	pair := newTraefikPair(t)
	written, random := addWrittenCases(t, pair), addRandomRouters(t, pair)
	pair.start(t)
	for _, c := range written {
		if !c.newer || !pair.oldestEnvoy {
			c.check(t, pair)
		}
	}
	random.check(t, pair)
}

// writtenCase is a request, and words that its outcome has. A second list is Muster's, where that differs.
type writtenCase struct {
	line  int
	probe string
	want  []string
	// settles says that the outcome comes only once health checks have run.
	settles bool
	// newer says that Envoy 1.37 has another outcome.
	newer bool
}

// addWrittenCases reads the file, whose head explains its form.
func addWrittenCases(t *testing.T, pair *traefikPair) (cases []writtenCase) {
	t.Helper()
	content, err := os.ReadFile(rig.Source("e2e/testdata/traefik.txt"))
	rig.Check(t, err)
	var head, tags []string
	register := func() {
		if head == nil {
			return
		}
		if slices.ContainsFunc(tags, func(tag string) bool { return strings.HasPrefix(tag, "M.") }) {
			tags = slices.Insert(tags, 0, "R.middlewares="+head[0])
		}
		for i, tag := range tags {
			short, rest, _ := strings.Cut(tag, ".")
			if long := map[string]string{"R": "http.routers.%s.", "M": "http.middlewares.%s.", "S": "http.services.%s.loadbalancer.", "T": "tcp.routers.%s."}[short]; long != "" {
				tags[i] = "traefik." + fmt.Sprintf(long, head[0]) + rest
			}
		}
		pair.add(t, head[0], slices.Contains(head[1:], "tls"), tags)
	}
	for i, line := range strings.Split(string(content), "\n") {
		probe, want, isCase := strings.Cut(line, " => ")
		switch {
		case line == "" || line[0] == '#':
		case isCase:
			probe, settles := strings.CutPrefix(strings.TrimSpace(probe), "soon ")
			probe, newer := strings.CutPrefix(probe, "newer ")
			cases = append(cases, writtenCase{i + 1, probe, strings.Split(want, " | "), settles, newer})
		case line[0] == ' ':
			tags = append(tags, strings.TrimSpace(line))
		default:
			register()
			head, tags = strings.Fields(line), nil
		}
	}
	register()
	return cases
}

func (c writtenCase) check(t *testing.T, pair *traefikPair) {
	t.Helper()
	has := func(outcome, words string) bool {
		words = strings.ReplaceAll(words, "{web}", fmt.Sprint(pair.ports["web"]))
		return !slices.ContainsFunc(strings.Fields(words), func(word string) bool { return !slices.Contains(strings.Fields(outcome), word) })
	}
	try := func() error {
		traefik, muster := pair.ask(t, c.probe)
		if mayDiffer := len(c.want) > 1; !has(traefik, c.want[0]) || !has(muster, c.want[len(c.want)-1]) || (traefik != muster) != mayDiffer {
			return fmt.Errorf("traefik.txt:%d: %s\n   want: %s\nTraefik: %s\n Muster: %s", c.line, c.probe, strings.Join(c.want, " | "), traefik, muster)
		}
		return nil
	}
	if c.settles {
		rig.Await(t, "the health checks", try)
	} else if err := try(); err != nil {
		t.Error(err)
	}
}

func TestCheckIsAMigrationReportForTraefik(t *testing.T) {
	t.Parallel()
	consul, backend := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "any")
	register := func(service string, tags ...string) {
		for i := range tags {
			tags[i] = "traefik." + tags[i]
		}
		consul.Register(t, api.AgentServiceRegistration{Name: service, Address: backend.IP, Port: backend.Port, Tags: tags})
	}
	check := rig.Muster("check", "--dialect", "traefik", "--consul", consul.Addr)
	register("plain", "enable=true", "http.routers.plain.rule=Host(`a.test`) && PathPrefix(`/a`)", "http.routers.plain.entrypoints=web",
		"http.routers.plain.middlewares=strip,auth", "http.middlewares.strip.stripprefix.prefixes=/a", "http.middlewares.auth.basicauth.users="+annsHash)
	register("untagged")
	expectAll(t, check.Output(t), "No problems.", "docs/reference/dialects/traefik.md")

	register("limited", "enable=true", "http.routers.l.middlewares=l", "http.middlewares.l.inflightreq.amount=1")
	register("reordered", "enable=true", "http.routers.r.middlewares=auth,office", "http.middlewares.office.ipallowlist.sourcerange=::1")
	if result := check.Run(t); result.Code != 1 {
		t.Errorf("the exit code is %d, though the behaviour would differ", result.Code)
	}
	expectAll(t, rig.Muster(append(slices.Clone(check.Args), "--fail-on", "error")...).Output(t), "Warnings:", "not on those for each host", "Envoy takes it first")

	register("bcrypt", "enable=true", "http.routers.b.middlewares=b", "http.middlewares.b.basicauth.users=ann:$2y$05$SECRETHASH")
	register("forgotten", "http.routers.f.rule=Host(`f.test`)")
	register("shared", "enable=true", "http.routers.s.middlewares=sso@file")
	register("typo", "enable=true", "http.routers.t.rule=Hots(`t.test`)")
	result := check.Run(t)
	report := result.Stdout + result.Stderr
	for _, want := range []string{
		"traefik.http.middlewares.b.basicauth.users", "htpasswd -nB",
		"add traefik.enable=true", `"sso"`, "traefik.http.routers.t.rule", "but has Host",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q:\n%s", want, report)
		}
	}
	if result.Code != 1 || strings.Contains(report, "SECRETHASH") || strings.Contains(report, "routers.plain") {
		t.Errorf("the exit code is %d; want 1, and neither the hash nor the service that is in order:\n%s", result.Code, report)
	}
}

func TestTraefikTagsThatChangeInARollout(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	old := []string{"traefik.enable=true", "traefik.http.routers.api.rule=Host(`api.test`)"}
	guarded := append(slices.Clone(old), "traefik.http.routers.api.middlewares=auth", "traefik.http.middlewares.auth.basicauth.users="+annsHash,
		"traefik.http.services.api.loadbalancer.strategy=p2c")
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "old-1"), old...)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "old-2"), old...)
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag(), "--dialect", "traefik", "--mesh", "plaintext")
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge")
	stranger, ann := gateway.request("api.test", "/"), gateway.request("api.test", "/")
	ann.Header = http.Header{"Authorization": {"Basic YW5uOnBhc3N3b3Jk"}}
	stranger.AwaitBackends(t, "old-1", "old-2")
	stopLoad := ann.KeepSending(t)

	// Traefik would now delete the router and the service.
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "new-1"), guarded...)
	stranger.AwaitStatus(t, http.StatusUnauthorized)
	ann.AwaitBackends(t, "old-1", "old-2", "new-1")
	server.AwaitProblem(t, "api", "the definition with access rules is used")

	rig.Check(t, consul.API.Agent().ServiceDeregister("old-1"))
	rig.Check(t, consul.API.Agent().ServiceDeregister("old-2"))
	ann.AwaitBackends(t, "new-1")
	server.AwaitNoProblems(t)
	server.AwaitSynced(t, 1)
	stopLoad()
	stranger.Expect(t, http.StatusUnauthorized)

	// An instance is dialled through its sidecar, for which a backend stands in, only once a tag says so.
	app, meshed := rig.StartBackend(t, "app"), []string{"traefik.enable=true", fmt.Sprint("muster.sidecar.port=", rig.StartBackend(t, "sidecar").Port)}
	consul.RegisterBackend(t, "meshed", app, meshed...)
	gateway.request("meshed", "/").AwaitBackends(t, "app")
	consul.RegisterBackend(t, "meshed", app, append(meshed, "traefik.consulcatalog.connect=true")...)
	gateway.request("meshed", "/").AwaitBackends(t, "sidecar")
}

func TestTraefikTagsOnMarathon(t *testing.T) {
	t.Parallel()
	first, second := rig.StartBackend(t, "first"), rig.StartBackend(t, "second")
	var apps labelledApps
	for id, port := range map[string]string{"by/index": "index:1", "by/name": "name:admin", "by/number": fmt.Sprint(second.Port)} {
		app := apps.add(id, ".http.services."+id[3:]+".loadbalancer.server.port="+port, first)
		app.Ports, app.Tasks[0].Ports = []marathontest.Port{{}, {Name: "admin"}}, []int{first.Port, second.Port}
	}
	apps.addOverlay(t, "overlay", ".marathon.ipaddressidx=1")
	gateway := newEdge(t)
	server := apps.serve(t, "{}", gateway.flag(), "--dialect", "traefik", "--expose-by-default")
	for host, backend := range map[string]string{"by-index": "second", "by-name": "second", "by-number": "second", "overlay": "second-ip"} {
		gateway.request(host, "/").AwaitBackends(t, backend)
	}
	server.AwaitNoProblems(t)
}
