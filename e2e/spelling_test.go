package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rawhttp"
	"github.com/muster/muster/e2e/internal/rig"
)

var (
	spellingSeed   = flag.Uint64("spelling.seed", 1, "the seed of the spellings that are tried against access rules")
	spellingProbes = flag.Int("spelling.probes", 600, "how many requests each set of rules is sent")
)

// reading is a request as one kind of service understands it.
type reading struct {
	method, path string
	query        url.Values
	// admin has the values of the header X-Admin.
	admin []string
}

var (
	pathParameters = regexp.MustCompile(`;[^/]*`)
	notInNames     = regexp.MustCompile(`[^a-z0-9]`)
)

// readingsOf has one reading for each choice of the liberties that servers take.
func readingsOf(received rawhttp.Outcome) (readings []reading) {
	rawPath, rawQuery, _ := strings.Cut(received["service target"], "?")
	r := reading{method: strings.ToUpper(received["service method"])}
	r.query, _ = url.ParseQuery(rawQuery)
	for key, values := range received {
		if name, isHeader := strings.CutPrefix(key, "service header "); isHeader && notInNames.ReplaceAllString(strings.ToLower(name), "-") == "x-admin" {
			r.admin = append(r.admin, regexp.MustCompile(`\s*[,\n]\s*`).Split(values, -1)...)
		}
	}
	dropParameters := func(p string) string { return pathParameters.ReplaceAllString(p, "") }
	liberties := []func(string) string{
		dropParameters,
		func(p string) string { decoded, _ := url.PathUnescape(p); return decoded },
		dropParameters,
		strings.NewReplacer(`\`, "/").Replace,
		func(p string) string {
			if cleaned := path.Clean(p); cleaned != "/" && strings.HasSuffix(p, "/") {
				return cleaned + "/"
			}
			return path.Clean(p)
		},
	}
	for taken := range 1 << len(liberties) {
		r.path = rawPath
		for i, liberty := range liberties {
			// Every server decodes.
			if taken&(1<<i) != 0 || i == 1 {
				r.path = liberty(r.path)
			}
		}
		readings = append(readings, r)
	}
	return readings
}

func (r reading) isUnder(prefix string) bool {
	return r.path == prefix || strings.HasPrefix(r.path, prefix+"/")
}

func (r reading) matches(regex string) bool { return regexp.MustCompile(regex).MatchString(r.path) }

// isStaffs is what the rules with a few closed places deny.
func (r reading) isStaffs() bool {
	return r.isUnder("/staff/area") || r.isUnder("/a:b") || r.path == "/metrics" || r.matches(`^/users/[0-9]+/keys$`) ||
		r.method == http.MethodDelete && r.isUnder("/items") || slices.Contains(r.admin, "1")
}

// isPrivate is what the rules with a few open places deny.
func (r reading) isPrivate() bool {
	return !r.isUnder("/public") && r.path != "/health" && !r.matches(`^/img/[^/]+\.png$`)
}

var plainPaths = []string{
	"/staff/area", "/staff/area/a", "/staff/hall", "/a:b", "/café", "/metrics", "/users/12/keys", "/users/12/name", "/items", "/items/1",
	"/public", "/public/a", "/health", "/img/a.png", "/img/a/b.png", "/img/secret", "/",
}

// respelt writes a plain request in a way that some service would read alike.
func (d dice) respelt(host string) rawhttp.Probe {
	p := rawhttp.Probe{Host: host, Version: d.pick("", "", "2"), Method: d.pick("GET", "GET", "GET", "DELETE", "delete", "Delete")}
	slash := func() string {
		return d.sometimes(8, ";a", ";", "%3Ba", ";a%2F") + d.pick("/", "/", "/", "/", "/", "/", "/", "//", "%2F", "%2f", "%5C", `\`, "/%2F", "/./", "%2F.%2F", "/;a/")
	}
	if detour := d.sometimes(5, "public", "img", "a"); detour != "" {
		p.Target = "/" + detour + slash() + d.pick("..", "%2e%2E", ".%2e")
	}
	for _, char := range []byte(d.pick(plainPaths...)) {
		switch {
		case char == '/' && p.Target == "":
			p.Target = "/" + d.sometimes(8, "/", "%2F", ";a/")
		case char == '/':
			p.Target += slash()
		case char > '~' || d.IntN(12) == 0 || char == ':' && d.IntN(2) == 0:
			p.Target += fmt.Sprintf(d.pick("%%%02x", "%%%02X"), char)
		default:
			p.Target += string(char)
		}
	}
	p.Target += d.sometimes(5, ";a", ";.png", "%3B.png", "%2Fa.png", ";a=%2F") + d.sometimes(5, "?debug=1", "?%64ebug=1", "?debug=%31", "?debug=0&debug=1", "?debug=0", "?.png")
	if lines := d.sometimes(4, "X-Admin: 1", "x-ADMIN: 1", "X_Admin: 1", "X.Admin: 1", "X-Admin: 0\nX-Admin: 1", "X-Admin: 1\nX-Admin: 0", "X-Admin: 0, 1", "X-Admin: 0"); lines != "" {
		p.Headers = strings.Split(lines, "\n")
	}
	return p
}

// expectNoSpellingPasses also wants each plain request that is not denied to pass.
func expectNoSpellingPasses(t *testing.T, service *rawhttp.Service, address, host string, denied func(reading) bool) {
	t.Helper()
	for _, plain := range plainPaths {
		got := service.Send(t.Context(), address, rawhttp.Probe{Host: host, Target: (&url.URL{Path: plain}).EscapedPath()})
		if passed := got["client status"] == "200"; passed == denied(reading{method: http.MethodGet, path: plain}) {
			t.Errorf("%s%s got status %s", host, plain, got["client status"])
		}
	}
	d, passed, wrong := dice{rand.New(rand.NewPCG(*spellingSeed, 0))}, 0, 0
	for range *spellingProbes {
		probe := d.respelt(host)
		got := service.Send(t.Context(), address, probe)
		if got["service target"] == "" {
			continue
		}
		passed++
		if readings := readingsOf(got); slices.ContainsFunc(readings, denied) {
			t.Errorf("seed %d: %s %s%s %q reached the service as %s, which reads as %+v",
				*spellingSeed, probe.Method, host, probe.Target, probe.Headers, got["service target"], readings[slices.IndexFunc(readings, denied)])
			if wrong++; wrong == 5 {
				return
			}
		}
	}
	if t.Logf("%s: %d of %d passed", host, passed, *spellingProbes); passed < *spellingProbes/50 {
		t.Errorf("only %d requests for %s passed, which is too few to show anything", passed, host)
	}
}

func TestNoSpellingLeadsPastARoutesAccessRule(t *testing.T) {
	t.Parallel()
	const closed, password = " ip_allow=192.0.2.1", " basic_auth.users=ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="
	service, gateway := rawhttp.StartService(t, rig.FreePort(t)), newEdge(t)
	routes := [][]string{{"traefik.enable=true", "traefik.http.routers.open.rule=Host(`negated.test`) && !PathPrefix(`/staff/area`) && !Header(`X-Admin`, `1`) && !Method(`DELETE`)"}}
	for _, words := range []string{
		"host=staff.test", "host=staff.test path=/staff/area" + closed, "host=staff.test path=/a:b" + closed, "host=staff.test path=/caf%C3%A9" + closed,
		"host=staff.test path_exact=/metrics" + password, "host=staff.test path_regex=^/users/[0-9]+/keys$" + closed, "host=staff.test path=/items method=DELETE" + closed,
		"host=staff.test header.X-Admin=1" + closed, "host=staff.test query.debug=1" + closed,
		"host=private.test" + password, "host=private.test path=/public", "host=private.test path_exact=/health", `host=private.test path_regex=^/img/[^/]+\.png$`,
	} {
		routes = append(routes, nativeTags(words))
	}
	catalog := []byte("services:\n")
	for i, tags := range routes {
		catalog = fmt.Appendf(catalog, "- {name: s%d, tags: ['%s'], instances: [{address: 127.0.0.1, port: %d}]}\n", i, strings.Join(tags, "', '"), service.Port)
	}
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", string(catalog)), gateway.flag(), "--dialect", "traefik")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.AwaitNoProblems(t)

	for host, denied := range map[string]func(reading) bool{
		"staff.test": func(r reading) bool {
			return r.isStaffs() || r.isUnder("/café") || slices.Contains(r.query["debug"], "1")
		},
		"private.test": reading.isPrivate,
		"negated.test": func(r reading) bool {
			return strings.HasPrefix(r.path, "/staff/area") || slices.Contains(r.admin, "1") || r.method == http.MethodDelete
		},
	} {
		expectNoSpellingPasses(t, service, string(gateway), host, denied)
	}
	for _, target := range []string{"/api/queues/%2F/jobs", "/staff%2Fhall", "/users/a%2Fb/name"} {
		if got := service.Send(t.Context(), string(gateway), rawhttp.Probe{Host: "staff.test", Target: target}); got["service target"] != target {
			t.Errorf("%s, which no rule is about, got %v", target, got)
		}
	}
}

func TestNoSpellingLeadsPastAnIntention(t *testing.T) {
	t.Parallel()
	consul, service := rig.StartConsul(t, rig.ConsulOptions{}), rawhttp.StartService(t, rig.FreePort(t))
	permissions := func(action, otherwise string, criteria ...string) string {
		var list strings.Builder
		for _, each := range criteria {
			fmt.Fprintf(&list, `{"Action":%q,"HTTP":{%s}},`, action, each)
		}
		return fmt.Sprintf(`[%s{"Action":%q,"HTTP":{"PathPrefix":"/"}}]`, &list, otherwise)
	}
	ports := map[string]int{"staff": rig.FreePort(t), "private": rig.FreePort(t)}
	intend(t, consul, "web", "staff", permissions("deny", "allow", `"PathExact":"/staff/area"`, `"PathPrefix":"/staff/area/"`, `"PathRegex":"/a:b(/.*)?"`, `"PathExact":"/metrics"`,
		`"PathRegex":"/users/[0-9]+/keys"`, `"PathPrefix":"/items","Methods":["DELETE"]`, `"Header":[{"Name":"X-Admin","Exact":"1"}]`))
	intend(t, consul, "web", "private", permissions("allow", "deny", `"PathExact":"/public"`, `"PathPrefix":"/public/"`, `"PathExact":"/health"`, `"PathRegex":"/img/[^/]+\\.png"`))
	for name := range ports {
		setEntry(t, consul, &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"})
		consul.Register(t, withSidecar(name, &rig.Backend{Name: name, IP: "127.0.0.1", Port: service.Port}, rig.FreePort(t), calling()))
	}
	consul.Register(t, withSidecar("web", rig.StartBackend(t, "web"), rig.FreePort(t), calling(upstream("staff", ports["staff"]), upstream("private", ports["private"]))))
	server := rig.Serve(t, "--consul", withPermissions(t, consul))
	for _, name := range []string{"staff", "private", "web"} {
		server.RunEnvoy(t, rig.Delta, "--sidecar-for", name)
	}

	for name, denied := range map[string]func(reading) bool{"staff": reading.isStaffs, "private": reading.isPrivate} {
		rig.Request{To: rig.Local(ports[name]), Path: "/health"}.AwaitStatus(t, http.StatusOK)
		expectNoSpellingPasses(t, service, rig.Local(ports[name]), name, denied)
	}
}
