package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var traefikSeed = flag.Uint64("traefik.seed", 1, "the seed of the random Traefik tags")

type dice struct{ *rand.Rand }

func newDice() dice { return dice{rand.New(rand.NewPCG(*traefikSeed, 0))} }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// expression joins calls with every operator.
func (d dice) expression(depth int, call func() string) string {
	switch roll := d.IntN(10); {
	case depth == 0 || roll < 2:
		return d.pick("", "", "", "", "!") + call()
	case roll < 6:
		return d.expression(depth-1, call) + " && " + d.expression(depth-1, call)
	case roll < 7:
		return d.expression(depth-1, call) + " || " + d.expression(depth-1, call)
	default:
		return d.pick("(", "(", "!(") + d.expression(depth-1, call) + d.pick(" || ", " || ", " && ") + d.expression(depth-1, call) + ")"
	}
}

func call(name string, args ...string) string { return name + "(`" + strings.Join(args, "`, `") + "`)" }

// The vocabulary is small, so that rules overlap and requests meet them.

func (d dice) host() string {
	return d.pick("r.test", "a.r.test", "b.r.test", "a.b.r.test", "ab.r.test", "q.test")
}

func (d dice) path() string {
	return d.pick("/", "/a", "/a/", "/ab", "/a/b", "/a/b/c", "/b", "/b/1", "/b/12/a", "/A", "/a.b")
}

func (d dice) callV3() string {
	return d.pick(
		call("Host", d.host()), call("Host", d.host()), call("Host", d.pick("*.r.test", "*.b.r.test", "A.R.test")),
		call("HostRegexp", d.pick(`^[ab]\.r\.test$`, `b\.r`, `^a`, `r\.test$`, `^(q|r)\.`)),
		call("Path", d.path()), call("PathPrefix", d.path()), call("PathPrefix", d.path()),
		call("PathRegexp", d.pick(`^/a(/|$)`, `[0-9]+$`, `b`, `^/b/[^/]+$`, `(?i)^/a$`, `/$`, `^/a.b`)),
		call("Method", d.pick("GET", "post", "DELETE")),
		call("Header", "X-A", d.pick("1", "12")), call("HeaderRegexp", "x-b", d.pick("^1", "2$", "x|y", ".*")),
		call("Query", "k", d.pick("1", "a b")), call("Query", "e"), call("QueryRegexp", "k", d.pick("^1$", "2", "^$", "^[0-9]+$")),
		call("ClientIP", d.pick("127.0.4.0/24", "127.0.4.1", "::1")))
}

func (d dice) callV2() string {
	return d.pick(
		call("Host", d.host(), d.host()), call("HostHeader", d.host()), call("HostRegexp", d.pick("{s}.r.test", "{s:[a-z.]+}.r.test", "a{s:b?}.r.test"), d.host()),
		call("Path", d.path(), d.pick("/b/{n:[0-9]+}", "/{x}/b")), call("PathPrefix", d.path()), call("PathPrefix", d.pick("/b/{n:[0-9]}", "/a/{x}/")),
		call("Method", "GET", d.pick("POST", "DELETE")), call("Headers", "X-A", d.pick("1", "12")), call("HeadersRegexp", "X-B", d.pick("^1", "x|y")),
		call("Query", d.pick("k=1", "k={n:[0-9]+}", "e=")), call("ClientIP", "127.0.4.1", "127.0.5.0/24"))
}

// rewrites are up to three that Envoy has to make in one step.
func (d dice) rewrites(router string) (tags []string) {
	var names []string
	for i, kind := range d.Perm(3)[:d.IntN(4)] {
		names = append(names, fmt.Sprint(router, "-", i))
		tags = append(tags, "traefik.http.middlewares."+names[i]+"."+[]string{
			"stripprefix.prefixes=" + d.pick("/a", "/a/", "/b,/a", "/a/b,/a", "/p", "/p/a"),
			"addprefix.prefix=" + d.pick("/p", "/a"),
			d.pick("headers.customrequestheaders.X-A=set", "headers.customresponseheaders.X-A=set", "addprefix.prefix=/b"),
		}[kind])
	}
	if len(names) > 0 {
		tags = append(tags, "traefik.http.routers."+router+".middlewares="+strings.Join(names, ","))
	}
	return tags
}

func (d dice) probe(set int) string {
	return strings.Join([]string{
		d.pick("GET", "GET", "POST", "DELETE"),
		"http://" + d.pick(d.host(), d.host(), d.host(), d.host()+":{web}", strings.ToUpper(d.host())) + d.path() +
			d.pick("", "", "?k=1", "?k=12&e", "?e=&k=a+b", "?x=/a/b", "?k=", "?kk=1&e=1"),
		fmt.Sprint("X-Set:", set), d.pick("", "X-A:1", "X-A:12"), d.pick("", "X-B:12", "X-B:axb"), d.pick("", "from=127.0.4.1", "from=127.0.4.2"),
	}, " ")
}

const randomSets, routersInSet, probesOfSet = 10, 8, 80

type randomRouters struct {
	dice
	// tags are by set, which a header selects.
	tags [randomSets][]string
}

func addRandomRouters(t *testing.T, pair *traefikPair) *randomRouters {
	t.Helper()
	r := &randomRouters{dice: newDice()}
	for set := range randomSets {
		var priorities []int
		for i := range routersInSet {
			name := fmt.Sprintf("r%d-%d", set, i)
			router := "traefik.http.routers." + name + "."
			calls, header, tags := r.callV3, "Header", r.rewrites(name)
			if r.IntN(4) == 0 {
				calls, header, tags = r.callV2, "Headers", append(tags, router+"rulesyntax=v2")
			}
			rule := fmt.Sprintf("%s && %s && (%s)", call(header, "X-Set", fmt.Sprint(set)), calls(), r.expression(2, calls))
			// Traefik leaves the order of equal priorities to chance.
			for slices.Contains(priorities, len(rule)) {
				rule = strings.Replace(rule, " ", "  ", 1)
			}
			priority := len(rule)
			if stated := r.IntN(250) - 20; r.IntN(3) == 0 && stated != 0 && !slices.Contains(priorities, stated) {
				priority, tags = stated, append(tags, fmt.Sprint(router, "priority=", stated))
			}
			priorities, tags = append(priorities, priority), append(tags, router+"rule="+rule)
			r.tags[set] = append(r.tags[set], tags...)
			pair.add(t, name, false, tags)
		}
	}
	return r
}

func (r *randomRouters) check(t *testing.T, pair *traefikPair) {
	t.Helper()
	served := 0
	for set := range randomSets {
		for range probesOfSet {
			probe := r.probe(set)
			traefik, muster := pair.ask(t, probe)
			if traefik != muster {
				t.Errorf("seed %d: %s\nTraefik: %s\n Muster: %s\n%s", *traefikSeed, probe, traefik, muster, strings.Join(r.tags[set], "\n"))
				break
			}
			if strings.HasPrefix(traefik, "200") {
				served++
			}
		}
	}
	if t.Logf("%d of %d random requests met a router", served, randomSets*probesOfSet); served < randomSets*probesOfSet/4 && !t.Failed() {
		t.Error("that is too few to show anything")
	}
}
