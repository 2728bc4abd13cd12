package xds

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// growthBound is what docs/reference/limits.md allows one service to add, on a fleet with one HTTP listener.
const growthBound = 3 << 20

// fixedSource is a catalog that never changes.
type fixedSource struct {
	name     string
	services []catalog.Service
}

func (s fixedSource) Name() string { return s.name }

func (s fixedSource) Watch(ctx context.Context, sink catalog.Sink) {
	sink.Update(catalog.Update{Complete: true, Services: s.services})
	<-ctx.Done()
}

func registration(name string, tags ...string) catalog.Service {
	instance := catalog.Instance{ID: "one", Address: catalog.Address{Host: "192.0.2.1", Port: 80}}
	return catalog.Service{Name: named(name), Tags: tags, Instances: []catalog.Instance{instance}}
}

func series(count int, format string) (texts []string) {
	for i := range count {
		texts = append(texts, strings.ReplaceAll(format, "#", fmt.Sprint(i)))
	}
	return texts
}

func commas(count int, format string) string { return strings.Join(series(count, format), ",") }

// soundCatalog has a URL of each of its services, by which that is reached.
func soundCatalog() (services []catalog.Service, urls map[string]string) {
	urls = map[string]string{}
	for _, s := range []struct{ name, url, tags string }{
		{"shop", "http://shop.test/", "muster.host=shop.test"},
		{"cart", "http://shop.test/cart/1", "muster.host=shop.test muster.path=/cart muster.strip_prefix=true"},
		{"tenants", "http://a.apps.test/", "muster.host=*.apps.test"},
		{"sites", "http://h7.test/site", "muster.path=/site muster.host=" + commas(250, "h#.test")},
		{"ids", "http://ids.test/id/x", "muster.host=ids.test muster.path_regex=^/id/.*"},
		{"blog", "http://blog.test/", "traefik.enable=true traefik.http.routers.blog.rule=Host(`blog.test`)"},
		{"team/wiki", "http://wiki.test/pages", "muster.host=wiki.test muster.path=/pages muster.ip_deny=198.51.100.1"},
		{"mail", "tcp://gateway.test:2525", "muster.tcp_port=2525"},
		{"db", "tls://db.test:5432", "muster.tcp_port=5432 muster.sni=db.test"},
	} {
		services, urls[s.name] = append(services, registration(s.name, strings.Fields(s.tags)...)), s.url
	}
	return services, urls
}

func oneOf(t *rapid.T, label string, choices ...string) []string {
	return strings.Fields(rapid.SampledFrom(choices).Draw(t, label))
}

// hostileTags ask for what is another's, or for as much as the syntax allows. Within a namespace, a
// longer path or a further condition on another's own host is ordinary routing, and is not drawn.
func hostileTags(t *rapid.T, isNeighbour bool) []string {
	long, count := strings.Repeat("v", 2000), rapid.SampledFrom([]int{1, 20, 120, 250}).Draw(t, "count")
	priority := oneOf(t, "priority", "", "muster.priority=1", "muster.priority=1000000")
	const router, middleware = "traefik.http.routers.r#.", "traefik.http.middlewares.m."
	switch rapid.SampledFrom([]string{"native", "native", "native", "tcp", "many", "traefik", "traefik", "fabio", "marathon-lb"}).Draw(t, "kind") {
	case "tcp":
		return slices.Concat(priority, oneOf(t, "port", "muster.tcp_port=2525", "muster.tcp_port=5432", "muster.tcp_port=8500", "muster.tcp_port=8080"),
			oneOf(t, "tls", "", "muster.sni=db.test", "muster.sni=*.test", "muster.sni=new.test", "muster.tcp_tls=passthrough"))
	case "many":
		var tags []string
		for _, format := range oneOf(t, "each",
			"muster.route.r#.tcp_port=3#", "muster.route.r#.tcp_port=3000#", "muster.route.r#.host="+commas(200, "x#.test"),
			"muster.route.r#.path=/p# muster.route.r#.connect_timeout=1#s muster.route.r#.balance=client_ip",
			"muster.route.r#.path=/p# muster.route.r#.rate_limit.requests=1# muster.route.r#.rate_limit.per_client=true",
			"muster.route.r#.path_regex=^/p#[a-z]{300}", "muster.route.r#.header.A=#"+long+" muster.route.r#.path=/ muster.route.r#.ip_allow=::1") {
			tags = append(tags, series(4*count, format)...)
		}
		return tags
	case "traefik":
		rule := rapid.SampledFrom([]string{
			"PathPrefix(`/`)", "HostRegexp(`.+`)", "Host(`shop.test`)", "PathPrefix(`/p#`)", strings.Join(series(30, "!HeaderRegexp(`H#`, `.*`)"), " && "),
			"(" + strings.Join(series(16, "Path(`/p#`)"), " || ") + ") && (" + strings.Join(series(16, "Query(`q`, `#`)"), " || ") + ")",
		}).Draw(t, "rule")
		steps := rapid.SampledFrom([][]string{
			series(100, middleware+"headers.customresponseheaders.H#="+long), {middleware + "stripprefix.prefixes=" + commas(15, "/p#/x")},
			{middleware + "ipallowlist.sourcerange=" + commas(250, "10.0.0.#")}, series(100, middleware+"headers.accesscontrolalloworiginlistregex[#]=[a-z]{300}"),
		}).Draw(t, "middleware")
		return slices.Concat([]string{"traefik.enable=true"}, steps, series(count, router+"rule="+rule), series(count, router+"middlewares=m"), series(count, router+"priority=99999"))
	case "fabio":
		return series(count, "urlprefix-"+oneOf(t, "source", "/p#", "/", "*.test/", "*/p#", ":2525")[0]+" "+
			rapid.SampledFrom([]string{"", "proto=tcp", "allow=" + commas(250, "ip:10.0.0.#")}).Draw(t, "options"))
	case "marathon-lb":
		return slices.Concat([]string{"HAPROXY_GROUP=external", "HAPROXY_0_BACKEND_WEIGHT=99", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL=" + strings.Join(series(count, "10.0.0.#"), " ")},
			oneOf(t, "label", "HAPROXY_0_VHOST=shop.test", "HAPROXY_0_VHOST="+commas(count, "h#.test"), "HAPROXY_0_PORT=2525", "HAPROXY_0_PORT=2525 HAPROXY_0_MODE=http"))
	}
	matches := []string{
		"muster.path=/", "muster.host=*", "muster.host=*.test", "muster.host_regex=.", "muster.path_regex=.*", "muster.host=shop.test", "muster.host=" + commas(count, "h#.test") + " muster.path=/site",
		"muster.path=/ muster.method=GET", "muster.path=" + commas(count, "/p#"), "muster.host=" + commas(count, "own#.test"),
	}
	if !isNeighbour {
		matches = append(matches, "muster.host=shop.test muster.path=/cart/1", "muster.host=shop.test muster.method=GET", "muster.host=blog.test muster.path_exact=/")
	}
	return slices.Concat(priority, oneOf(t, "match", matches...), rapid.SampledFrom([][]string{
		nil, {"muster.ip_allow=" + commas(250, "10.0.0.#") + "," + commas(250, "10.0.1.#")}, series(min(count, 100), "muster.request_headers.set.H#="+long),
		{"muster.cors.origins=" + commas(count, "https://"+long[:200]+"#.test")}, {"muster.check.path=/", "muster.check.timeout=1h"},
	}).Draw(t, "bulk"))
}

// gatewayState is what a fleet makes of some sources.
type gatewayState struct {
	// routes has the service that each URL reaches.
	routes   map[string]string
	sets     [resource.TypeCount]resource.Set
	problems []catalog.Problem
}

func stateOf(t tester, urls map[string]string, sources ...catalog.Source) (state gatewayState) {
	f := Gateway{
		Name: "edge", Default: true, Namespaces: []string{"default", "team"},
		Listeners: []GatewayListener{{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:8080")}},
		Dialects:  []string{"traefik", "fabio", "marathon-lb"},
	}
	watcher, err := watch.New(watch.Options{Sources: sources, Rules: watch.Rules{Gateways: []Gateway{f}}})
	must(t, err)
	change, err := watcher.Read(context.Background())
	must(t, err)
	server, err := NewServer(Options{})
	must(t, err)
	server.Apply(change)
	state.sets, err = server.cache.Snapshot(cache.Proxy(edge))
	must(t, err)
	state.routes, state.problems = map[string]string{}, append(watcher.Problems(), server.Problems()...)
	facts := explain.Facts{Survey: surveyOnce{server.cache.Survey(), server.cache.Survey().Fleets()}}
	for _, url := range urls {
		answer, err := facts.Answer(explain.Question{About: []string{url}})
		must(t, err)
		if arrivals := answer.Request.Arrivals; len(arrivals) > 0 && arrivals[0].Stop == nil {
			state.routes[url] = arrivals[0].Route.Origin.Service
		}
	}
	return state
}

// surveyOnce traces a plan once for all questions.
type surveyOnce struct {
	explain.Survey
	fleets []explain.Fleet
}

func (s surveyOnce) Fleets() []explain.Fleet { return s.fleets }

func (s gatewayState) size() (bytes int) {
	for _, r := range slices.Concat(s.sets[:]...) {
		bytes += len(r.Body)
	}
	return bytes
}

func TestOneHostileRegistrationHarmsNoOther(t *testing.T) {
	services, urls := soundCatalog()
	sound := fixedSource{"sound", services}
	before := stateOf(t, urls, sound)
	for service, url := range urls {
		if before.routes[url] != service || len(before.problems) > 0 {
			t.Fatalf("in the sound catalog, %s reaches %q, with the problems %v", url, before.routes[url], before.problems)
		}
	}
	largest := 0
	seeded.CheckFewer(t, 40, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"hostile", "team/hostile"}).Draw(t, "name")
		after := stateOf(t, urls, sound, fixedSource{"later", []catalog.Service{registration(name, hostileTags(t, name == "hostile")...)}})
		for service, url := range urls {
			// A host that is named exactly, and a port, are lost to no other namespace.
			mayLose := named(service).Namespace == named(name).Namespace && service != "mail" || service == "tenants"
			if after.routes[url] != service && (!mayLose || !namesConflict(after.problems, name, service)) {
				t.Fatalf("%s reaches %q and not %s, with the problems %.2000v", url, after.routes[url], service, after.problems)
			}
		}
		if plain := "tcp:2525"; !resource.Same(before.sets[lds].Find("web"), after.sets[lds].Find("web")) || !resource.Same(before.sets[lds].Find(plain), after.sets[lds].Find(plain)) {
			t.Fatalf("a listener of the others has changed, which drains its connections")
		}
		for _, cluster := range after.sets[cds] {
			if cluster.FirstCheck > stepTimeout/2 {
				t.Fatalf("cluster %s can keep a proxy waiting for %s", cluster.Name, cluster.FirstCheck)
			}
		}
		if after.sets[lds].Find("tcp:8500") != nil {
			t.Fatalf("Consul's port is open")
		}
		if largest = max(largest, after.size()-before.size()); after.size()-before.size() > growthBound {
			t.Fatalf("the configuration has grown from %d bytes to %d", before.size(), after.size())
		}
	})
	t.Logf("the largest growth was %d bytes, from %d", largest, before.size())
}

// namesConflict looks for a problem that names both services, or warns that the first takes from several.
func namesConflict(problems []catalog.Problem, taker, loser string) bool {
	return slices.ContainsFunc(problems, func(p catalog.Problem) bool {
		text := p.Subject + " " + p.Cause
		return strings.Contains(text, "service "+taker) && (strings.Contains(text, "service "+loser) || strings.Contains(text, "the hosts of other services"))
	})
}
