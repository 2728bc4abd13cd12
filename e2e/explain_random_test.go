package e2e

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

var (
	explainSeed   = flag.Uint64("explain.seed", 1, "the seed of the random routes and requests that explain is asked about")
	explainProbes = flag.Int("explain.probes", 60, "how many requests each listener is sent")
)

// Each listener has random routes of its own. The last takes TCP routes.
var randomListeners = []string{"protocol: http", "protocol: http", "trusted_hops: 1", "protocol: https", "trusted_hops: 1, redirect_to_https: true", "protocol: tcp"}

const (
	routesOfListener = 12
	password         = "Basic YW5uOnNlY3JldA=="
)

// sometimes is one of the choices once in so many rolls, and otherwise empty.
func (d dice) sometimes(rolls int, choices ...string) string {
	if d.IntN(rolls) > 0 {
		return ""
	}
	return d.pick(choices...)
}

func nativeTags(words ...string) (tags []string) {
	for word := range strings.FieldsSeq(strings.Join(words, " ")) {
		tags = append(tags, "muster."+word)
	}
	return tags
}

func (d dice) nativeRoute(listener string) []string {
	path := d.pick("", "path="+d.path(), "path="+d.path(), "path=/a", "path_exact="+d.path(), "path_regex="+d.pick(`^/a(/|$)`, `[0-9]+$`, `b`))
	host := d.pick("", "host="+d.host(), "host="+d.host()+","+d.host(), "host=*.r.test", "host=*.b.r.test", "host_regex="+d.pick(`^[ab]\.r\.test$`, `^a`))
	return nativeTags("listener="+listener, cmp.Or(strings.TrimSpace(host+" "+path), "path=/"),
		d.sometimes(5, "priority=1", "priority=-1", "priority=100"),
		d.sometimes(3, "method=GET", "method=POST,DELETE", "header.X-A=1", "header.X-A=*", "header_regex.X-B=^1", "query.k=1", "query.e=*", "query_regex.k=2", "client_ip=127.0.4.0/24"),
		d.sometimes(2, "strip_prefix=/a", "add_prefix=/v1", "strip_prefix=/a/b add_prefix=/p", "replace_path=/whole", `replace_path_regex=^/(\w)/(.*) replace_path=/$2/$1`, "rewrite_host=inner.test"),
		d.sometimes(4, "ip_allow=127.0.4.1", "ip_deny=127.0.4.0/24", "basic_auth.users=ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=", "cors.origins=https://app.test", "weight=0", "middlewares=undefined"),
		d.sometimes(6, "redirect_to_https=true", "redirect_to_https=8443", "redirect.to={scheme}://new.test:{port}{uri}", `redirect.regex=^https?://a\.([^/]*)/(.*) redirect.to=https://$1/moved/$2`))
}

func (d dice) traefikRoute(name, listener string, secure bool) []string {
	router := "traefik.http.routers." + name + "."
	return append(d.rewrites(name), "traefik.enable=true", router+"entrypoints="+listener, router+"rule="+d.callV3()+" && ("+d.expression(1, d.callV3)+")", router+"tls="+strconv.FormatBool(secure))
}

func (d dice) tcpRoute(listener string) []string {
	return nativeTags("tcp_listener="+listener, "sni="+d.pick(d.host(), d.host(), "*.r.test", "*.b.r.test"),
		d.sometimes(3, "client_ip=127.0.4.0/24"), d.sometimes(4, "priority=1", "priority=-1"), d.sometimes(5, "ip_deny=127.0.4.1"))
}

// wirePath also has what a gateway normalises.
func (d dice) wirePath() string {
	return d.sometimes(8, "/", "/b/..", "/.", "/a//..", "/%2e%2E") + d.path() + d.sometimes(8, "//", "/..", "/.", "%2Fb", "%5cb", "%2F..", "/%41", "/%31%7e%2ex%2D%5f%40", "/%c3%a9", "../x", ";x=1") +
		d.pick("", "", "?k=1", "?k=12&e", "?e=&k=a+b", "?x=/a/../b", "?k=")
}

func (d dice) request(address, settings string) rig.Request {
	r := rig.Request{
		To: address, Method: d.pick("GET", "GET", "GET", "POST", "DELETE", "OPTIONS"), Path: d.wirePath(), Header: http.Header{},
		Host: d.pick(d.host(), d.host(), d.host(), strings.ToUpper(d.host()), d.host()+".") + ":" + strconv.Itoa(rig.Port(address)),
		From: d.pick("127.0.0.1", "127.0.4.1", "127.0.4.2"),
	}
	for _, line := range []string{
		d.sometimes(2, "X-A:1", "X-A:12"), d.sometimes(2, "X-B:12", "X-B:axb"), d.sometimes(2, "Authorization:"+password), d.sometimes(40, "X_c:1"),
		d.sometimes(3, "X-Forwarded-For:127.0.4.1", "X-Forwarded-For:127.0.4.1, 127.0.9.1"), d.pick("", "X-Forwarded-Proto:https", "X-Forwarded-Proto:https"),
		"Origin:https://app.test", "Access-Control-Request-Method:PUT",
	} {
		if name, value, found := strings.Cut(line, ":"); found {
			r.Header[name] = []string{value}
		}
	}
	if settings == "protocol: https" || settings == "protocol: tcp" {
		r.TLS = &tls.Config{InsecureSkipVerify: true}
	}
	return r
}

// fate is what becomes of a request, as far as a client, a backend and Envoy's log can tell.
type fate struct {
	Route, Cluster         string
	Status                 int
	Location, Host, Target string
}

func predictedFate(t *testing.T, server *rig.Server, r rig.Request) (f fate, summary string) {
	t.Helper()
	question := url.Values{"q": {map[bool]string{false: "http://", true: "https://"}[r.TLS != nil] + r.Host + r.Path}, "method": {r.Method}, "client_ip": {r.From}}
	for name, values := range r.Header {
		question.Add("header", name+": "+values[0])
	}
	said := askWhy(t, server, question)
	if len(said.Request.Arrivals) != 1 {
		t.Fatalf("%v arrives at %d listeners", question, len(said.Request.Arrivals))
	}
	a := said.Request.Arrivals[0]
	if a.Stop != nil {
		return fate{Route: a.Route.Name, Status: a.Stop.Status, Location: a.Stop.Location}, said.Summary
	}
	return fate{Route: a.Route.Name, Cluster: a.Pools[0].Cluster, Status: http.StatusOK, Host: a.Host, Target: a.Path}, said.Summary
}

type randomGateway struct {
	*rig.Server
	addresses []string
	log       string
	tags      map[string][]string
}

func startRandomGateway(t *testing.T, d dice) randomGateway {
	t.Helper()
	certificates, plain := rig.NewCertificates(t), rig.StartBackend(t, "plain")
	g := randomGateway{log: filepath.Join(t.TempDir(), "access.log"), tags: map[string][]string{}}
	config := fmt.Sprintf("gateways:\n- name: edge\n  default: true\n  namespaces: [default, team]\n  hosts: [{names: \"*.b.r.test\", namespaces: team}]\n  dialects: [traefik]\n  access_log: {format: json, path: %q}\n  certificates: [{cert_file: %q, key_file: %q}]\n  listeners:\n",
		g.log, certificates.CertFile, certificates.KeyFile)
	var listeners, catalog strings.Builder
	add := func(name, namespace string, backend *rig.Backend) {
		tags, err := json.Marshal(g.tags[name])
		rig.Check(t, err)
		fmt.Fprintf(&catalog, "- {name: %s, namespace: %s, tags: %s, instances: [{id: %[1]s, address: 127.0.0.1, port: %[4]d}]}\n", name, namespace, tags, backend.Port)
	}
	for i, settings := range randomListeners {
		listener := fmt.Sprint("l", i)
		g.addresses = append(g.addresses, rig.Local(rig.FreePort(t)))
		fmt.Fprintf(&listeners, "  - {name: %s, address: %q, routes: named, %s}\n", listener, g.addresses[i], settings)
		for j := range routesOfListener {
			name, backend := fmt.Sprint(listener, "-", j), plain
			switch {
			case settings == "protocol: tcp":
				// Envoy's log does not name a TCP route, so its backend does.
				g.tags[name], backend = d.tcpRoute(listener), rig.StartTLSBackend(t, name, certificates)
			case d.IntN(4) == 0:
				g.tags[name] = d.traefikRoute(name, listener, settings == "protocol: https")
			default:
				g.tags[name] = d.nativeRoute(listener)
			}
			add(name, map[bool]string{false: "default", true: "team"}[j%4 == 3], backend)
		}
		// Copies of so large a route make the listener's hosts share virtual hosts.
		if name := listener + "-large"; i%2 == 1 && settings != "protocol: tcp" {
			g.tags[name] = append(nativeTags("listener="+listener, "path=/b/1", "priority=1000"), headerTags(60, 2000)...)
			add(name, "default", plain)
		}
	}
	g.Server = rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", "services:\n"+catalog.String()), "--config", rig.WriteFile(t, "muster.yaml", config+listeners.String()))
	g.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--", "--file-flush-interval-msec", "50")
	return g
}

type loggedRequest struct {
	Route, Cluster string
	Agent          string `json:"user_agent"`
}

// logged waits for Envoy's own word on the route of each request that has an agent.
func (g randomGateway) logged(t *testing.T, agents []string) (byAgent map[string]loggedRequest) {
	t.Helper()
	rig.Await(t, "the access log", func() error {
		byAgent = map[string]loggedRequest{}
		for line := range strings.Lines(rig.ReadFile(t, g.log)) {
			if strings.HasSuffix(line, "\n") {
				entry := rig.Decode[loggedRequest](t, line)
				byAgent[entry.Agent] = entry
			}
		}
		if i := slices.IndexFunc(agents, func(agent string) bool { return byAgent[agent].Agent == "" }); i >= 0 {
			return fmt.Errorf("it lacks request %s", agents[i])
		}
		return nil
	})
	return byAgent
}

type trial struct {
	request   rig.Request
	said, saw fate
	summary   string
}

func (g randomGateway) try(t *testing.T, r rig.Request, isTCP bool) trial {
	t.Helper()
	result := trial{request: r}
	result.said, result.summary = predictedFate(t, g.Server, r)
	response, err := r.Try()
	if isTCP {
		route, _, _ := strings.Cut(strings.TrimPrefix(result.said.Route, "team/"), "/")
		result.said = fate{Route: map[bool]string{true: route}[result.said.Status != 0], Status: result.said.Status}
		result.saw = fate{Route: response.Backend(), Status: response.Status}
		return result
	}
	rig.Check(t, err)
	result.saw = fate{Status: response.Status, Location: response.Header.Get("Location"), Host: response.Saw("Host"), Target: response.Header.Get(rig.TargetHeader)}
	return result
}

func TestExplainAgreesWithEnvoy(t *testing.T) {
	t.Parallel()
	d := dice{rand.New(rand.NewPCG(*explainSeed, 0))}
	g := startRandomGateway(t, d)
	var trials []trial
	var agents []string
	for i, settings := range randomListeners {
		for range *explainProbes {
			r, isTCP := d.request(g.addresses[i], settings), settings == "protocol: tcp"
			if !isTCP {
				agents = append(agents, fmt.Sprint("probe-", len(trials)))
				r.Header.Set("User-Agent", agents[len(agents)-1])
			}
			trials = append(trials, g.try(t, r, isTCP))
		}
	}
	logged, statuses, routes, wrong := g.logged(t, agents), map[int]int{}, map[string]bool{}, 0
	for _, each := range trials {
		if agent := each.request.Header.Get("User-Agent"); agent != "" {
			// Envoy logs a route also for a request that was refused before any route had a say.
			if !strings.Contains(each.summary, "hides a dot segment") {
				each.saw.Route = logged[agent].Route
			}
			if each.saw.Target != "" {
				each.saw.Cluster = logged[agent].Cluster
			}
		}
		statuses[each.saw.Status]++
		if routes[each.saw.Route] = true; each.said == each.saw {
			continue
		}
		tagsOf := func(route string) []string { return g.tags[strings.Split(strings.TrimPrefix(route, "team/"), "/")[0]] }
		t.Errorf("seed %d: %+v\n  Envoy: %+v %q\nexplain: %+v %q\n%s", *explainSeed, each.request, each.saw, tagsOf(each.saw.Route), each.said, tagsOf(each.said.Route), each.summary)
		if wrong++; wrong == 5 {
			return
		}
	}
	if t.Logf("%d requests met %d routes, with statuses %v", len(trials), len(routes)-1, statuses); statuses[http.StatusOK] < len(trials)/5 || len(routes) < 2*routesOfListener {
		t.Error("that is too few to show anything")
	}
}
