package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/browser"
	"github.com/muster/muster/e2e/internal/rig"
)

// editableCatalog is a catalog file that a test changes by replacing text.
type editableCatalog struct{ path, text string }

func newEditableCatalog(t *testing.T, text string) *editableCatalog {
	t.Helper()
	return &editableCatalog{rig.WriteFile(t, "catalog.yaml", text), text}
}

func (c *editableCatalog) replace(t *testing.T, old, edited string) {
	t.Helper()
	if !strings.Contains(c.text, old) {
		t.Fatalf("the catalog has no %q", old)
	}
	c.text = strings.Replace(c.text, old, edited, 1)
	rig.Rewrite(t, c.path, c.text)
}

// listedService is a service in a catalog file, with one instance that nothing dials.
func listedService(name string, tags ...string) string {
	return fmt.Sprintf("  - {name: %s, tags: [%s], instances: [{id: %[1]s-1, address: 127.0.0.1, port: 1}]}\n", name, strings.Join(tags, ", "))
}

// crowdedSite is a server with 200 services, of which 31 call db and 60 call cache.
type crowdedSite struct {
	*editableCatalog
	home string
}

func startCrowdedSite(t *testing.T) crowdedSite {
	t.Helper()
	var text strings.Builder
	var allowed []string
	text.WriteString("services:\n")
	for i := range 196 {
		name, tags := fmt.Sprintf("svc-%03d", i), []string{fmt.Sprintf("version=v2.%d.7", i)}
		switch {
		case i == 30: // It is refused, and has the fewest calls of db's callers.
			tags = append(tags, "muster.upstream.db=9001")
		case i < 30:
			tags, allowed = append(tags, "muster.upstream.db=9001", fmt.Sprintf("muster.upstream.svc-%03d=9002", 100+i)), append(allowed, name)
		case i < 91:
			tags = append(tags, "muster.upstream.cache=9001")
		default:
			tags = append(tags, fmt.Sprintf("muster.upstream.svc-%03d=9002", 31+i%60))
		}
		fmt.Fprintf(&text, "  - {name: %s, tags: [%s], instances: [{id: %[1]s-1, node: node%[3]d, address: 127.0.0.1, port: 1}]}\n",
			name, strings.Join(tags, ", "), 196-i)
	}
	text.WriteString(listedService("db", "muster.sidecar.port=2", `"muster.allow=`+strings.Join(allowed, ",")+`"`))
	text.WriteString(listedService("cache", "db_password=hunter2", "url=postgres://app:hunter2@db/app", "unheard_of=hunter2"))
	text.WriteString(listedService("mistaken", "muster.wieght=2"))
	catalog := newEditableCatalog(t, text.String())
	server := rig.Serve(t, "--file", catalog.path, newBuiltInCA(t).flag())
	return crowdedSite{catalog, "http://" + server.AdminAddr + "/"}
}

// inView is an expression that says whether the whole of an element is on the screen, with nothing in front of it.
func inView(selector string) string {
	return fmt.Sprintf(`(e => {
		const {left, top, right, bottom} = e.getBoundingClientRect(), within = e.closest(".box") ?? e;
		return [[left + 8, top + 8], [right - 8, bottom - 8]].every(([x, y]) => within.contains(document.elementFromPoint(x, y)));
	})(document.querySelector(%q))`, selector)
}

func (site crowdedSite) mapShowsBrokenCallsFirst(_ *testing.T, tab *browser.Tab) {
	for _, view := range []string{"overview", "map", "service&name=db"} {
		tab.Open(site.home + "?view=" + view)
		tab.AwaitText(".arrow.bad", "svc-030 calls db", "refused")
	}
	tab.Open(site.home + "?view=map&q=db")
	tab.AwaitCount(`.arrow[href$="q=db"]`, 31)
	tab.AwaitCount(".box.centre .more", 0)
	tab.Await(inView(".box.centre rect"), "true")
	tab.Photograph("crowded-map")

	// The Tab key gets to the broken call, and to the count of the callers that do not fit.
	tab.Fill("#filter", "\t")
	tab.PressUntil("\t", `document.activeElement.matches(".arrow.bad")`)
	tab.Press("\r")
	tab.AwaitText(".verdict.bad", "svc-030 may not call db")
	tab.Resize(390, 800)
	tab.Open(site.home + "?view=map&q=cache")
	tab.Await(inView(".box.centre rect"), "true")
	tab.PressUntil("\t", `document.activeElement.matches(".box.centre .more")`)
	tab.Press("\r")
	tab.AwaitCount("#view-calls tbody tr", 60)
}

func (site crowdedSite) searchFindsTagsAndExactMatchesFirst(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home)
	tab.Fill("#search", "v2.42.7")
	tab.AwaitCount("#view-search tbody tr", 2)
	tab.AwaitText(`[data-key="instances"] tr`, "svc-042-1", "version=v2.42.7")
	tab.Fill("#search", "node1")
	tab.AwaitText(`[data-key="instances"] tbody tr:first-child`, "svc-195-1")

	// A secret is not shown, and cannot be guessed by searching.
	tab.Fill("#search", "hunter")
	tab.AwaitText(".empty", "Nothing matches")
	tab.Open(site.home + "?view=service&name=cache")
	tab.AwaitText(".tags", "db_password=…", "url=…", "unheard_of=…")
	tab.Await(`document.documentElement.outerHTML.includes("hunter")`, "false")
}

func (site crowdedSite) updatesAndBackKeepThePlace(t *testing.T, tab *browser.Tab) {
	const link = `document.querySelector('tbody a[href$="name=svc-050"]')`
	const place = `[document.activeElement.textContent, getSelection(), Math.round(` + link + `.getBoundingClientRect().top / 4)].join()`
	tab.Open(site.home + "?view=services")
	tab.Evaluate(`(e => (e.scrollIntoView({block: "center"}), e.focus(), getSelection().selectAllChildren(e.closest("tr").nextElementSibling.querySelector("a"))))(` + link + `)`)
	before := tab.Evaluate(place)
	if !strings.HasPrefix(before, "svc-050,svc-051,") {
		t.Fatalf("the focus, the selection and the position are %s", before)
	}
	site.replace(t, "services:\n", "services:\n"+listedService("added"))
	tab.AwaitText("tr", "added")
	tab.Await(place, before)

	tab.Evaluate(link + ".click()")
	tab.AwaitText("#view-service h1", "svc-050")
	tab.Await("scrollY", "0")
	tab.Evaluate("history.back()")
	tab.Await(place, before)

	// That edit moved every line of the file, and with them the problem of "mistaken".
	tab.Click(menu("changes"))
	tab.AwaitText(".changes li", "added", "registered")
	tab.AwaitCount(".changes li", 2)
	site.replace(t, "muster.upstream.cache=9001", "muster.upstream.cache=9003")
	tab.AwaitText(".changes li", "svc-031", "settings of upstreams")
	tab.AwaitCount(".changes li", 3)
}

func heldRemovalsAreNamed(t *testing.T, tab *browser.Tab) {
	var leaving strings.Builder
	for i := range 30 {
		leaving.WriteString(listedService(fmt.Sprint("svc-", i)))
	}
	catalog := newEditableCatalog(t, "services:\n"+leaving.String()+listedService("staying", "muster.wieght=2"))
	server := rig.Serve(t, "--file", catalog.path)
	tab.Open("http://" + server.AdminAddr + "/?view=changes")
	catalog.replace(t, leaving.String(), "")
	tab.AwaitText(".changes li", "svc-7-1 has left its catalog, and its removal is held")
	tab.AwaitCount(".changes li", 31)
	tab.Await(`document.querySelector(".changes").innerText.includes("staying")`, "false")
}

func aChecksOutputIsShownAsText(t *testing.T, tab *browser.Tab) {
	consul, backend := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "api-1")
	consul.RegisterBackend(t, "api", backend, "muster.host=api.test", "v2.42.7")
	const output = "<b>no database</b>"
	rig.Check(t, consul.API.Agent().UpdateTTL("service:api-1", output, api.HealthCritical))
	server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext", newEdge(t).flag())
	tab.Open("http://" + server.AdminAddr + "/?view=service&name=api")
	tab.AwaitText(rowWith(".pill.bad"), "api-1", "v2.42.7", output)
	tab.AwaitText(`[data-key="problems"] li`, output, "Fix:")
}

// unreliableFront stands before a server's admin port, and can fail or hang in its place.
type unreliableFront struct {
	*httptest.Server
	failing, hanging atomic.Bool
}

func startUnreliableFront(t *testing.T, adminAddr string) *unreliableFront {
	t.Helper()
	front, proxy := &unreliableFront{}, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: adminAddr})
	front.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case front.failing.Load():
			panic(http.ErrAbortHandler)
		case front.hanging.Load():
			<-r.Context().Done()
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	return front
}

func aSilentServerIsNeverShownAsLive(t *testing.T, tab *browser.Tab) {
	server := rig.Serve(t, "--file", rig.Source("examples/catalog.yaml"), "--admin-token-file", rig.WriteFile(t, "token", "the-token\n"))
	front := startUnreliableFront(t, server.AdminAddr)
	tab.Open(front.URL + "/?view=instances")
	tab.Fill("#token", "the-token\r")
	tab.AwaitText("tr", "api-1")

	// The page says so while its request still waits, and a click asks again at once.
	front.hanging.Store(true)
	tab.AwaitText("#notice", "does not answer", "still waiting")
	tab.AwaitText("#pause", "Offline")
	front.hanging.Store(false)
	tab.Await(`(last => (document.getElementById("pause").click(), request !== last))(request)`, "true")
	tab.AwaitText("#pause", "Live")

	front.failing.Store(true)
	tab.Click(menu("services"))
	tab.AwaitText("#pause", "Offline")
	tab.Click("#sign-out")
	tab.AwaitCount("#token", 1)
	const traces = `sessionStorage.length + " " + document.documentElement.outerHTML.includes("api-1") + " " + leftViews.size`
	tab.Await(traces, "0 false 0")
	front.failing.Store(false)
	tab.Fill("#token", "the-token\r")
	tab.AwaitText("#view-services tr", "api")
}

// expectEveryWordToBeFound filters the list of each view by all the words of each of its rows, and expects that row.
func expectEveryWordToBeFound(tab *browser.Tab, home string, views ...string) {
	tab.Open(home)
	tab.Await(`(async () => {
		const rowsOf = async (query) => {
			const text = await (await fetch("?" + new URLSearchParams(query))).text();
			return [...new DOMParser().parseFromString(text, "text/html").querySelectorAll("main :is(tr, li)[data-key]")];
		};
		const missed = [];
		for (const view of "`+strings.Join(views, " ")+`".split(" ")) {
			const rows = await rowsOf({view});
			if (!rows.length) missed.push(view + " is empty");
			for (const row of rows) {
				row.querySelectorAll("time, svg, .number, .action").forEach((unsearched) => unsearched.remove());
				row.querySelectorAll("*").forEach((e) => (e.before(" "), e.after(" ")));
				const q = row.textContent.replaceAll("·", " ");
				if (!(await rowsOf({view, q})).some((found) => found.dataset.key === row.dataset.key)) missed.push(q.replace(/\s+/g, " "));
			}
		}
		return missed.join("\n");
	})()`, "")
}

// expectToFitAPhone opens some views 390 pixels wide, where nothing but the map may be out of sight, no address may
// be broken in two, and no remark may run into the text before it.
func expectToFitAPhone(tab *browser.Tab, home string, views map[string]string) {
	tab.Resize(390, 800)
	for name, query := range views {
		tab.Open(home + query)
		tab.Await(`[...document.querySelectorAll("#frame *:not(.map *)")]
			.filter((e) => e.checkVisibility() && e.getBoundingClientRect().right > 390).map((e) => e.outerHTML.slice(0, 100)).join("\n")`, "")
		tab.Await(`(() => {
			const broken = [], texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
			while (texts.nextNode()) {
				for (const match of texts.currentNode.data.matchAll(/\d+(\.\d+){3}:\d+/g)) {
					const range = new Range();
					range.setStart(texts.currentNode, match.index);
					range.setEnd(texts.currentNode, match.index + match[0].length);
					if (range.getClientRects().length > 1) broken.push(match[0]);
				}
			}
			return broken.join();
		})()`, "")
		tab.Await(`[...document.querySelectorAll("td.prose:has(> small)")].map((e) => e.innerText).filter((text) => !text.includes("\n")).join()`, "")
		tab.Photograph(name + "-narrow")
	}
	tab.Resize(1280, 800)
}
