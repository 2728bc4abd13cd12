package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/browser"
	"github.com/muster/muster/e2e/internal/rig"
)

// The tests share a browser, which is slow to start.
func TestPage(t *testing.T) {
	t.Parallel()
	// The incident starts first and is looked at between other stories, so that none need wait for reports.
	site := startIncident(t)
	chromium, crowded := browser.Start(t), startCrowdedSite(t)
	for _, story := range []struct {
		name string
		tell func(*testing.T, *browser.Tab)
	}{
		{"shop", followTroubleInAShop},
		{"failing instances are never green", site.failingInstancesAreNeverGreen},
		{"failed requests have their causes", site.failedRequestsHaveTheirCauses},
		{"headlines say what fails", site.headlinesSayWhatFails},
		{"pasted questions are taken and scopes named", site.pastedQuestionsAreTakenAndScopesNamed},
		{"routes are listed as they are tried", site.routesAreListedAsTheyAreTried},
		{"a port in Traefik's tags is enough", site.aPortInTraefiksTagsIsEnough},
		{"a service with nothing serving is a problem", site.aServiceWithNothingServingIsAProblem},
		{"overrides show with their commands", site.overridesShowWithTheirCommands},
		{"a proxy to restart is found by that word", site.aProxyToRestartIsFoundByThatWord},
		{"a check's output is shown as text", aChecksOutputIsShownAsText},
		{"token", signInByName},
		{"large", browseFiveThousandServices},
		{"the map shows broken calls first", crowded.mapShowsBrokenCallsFirst},
		{"search finds tags and exact matches first", crowded.searchFindsTagsAndExactMatchesFirst},
		{"updates and Back keep the place", crowded.updatesAndBackKeepThePlace},
		{"held removals are named", heldRemovalsAreNamed},
		{"a silent server is never shown as live", aSilentServerIsNeverShownAsLive},
		{"trouble clears when it ends", site.troubleClearsWhenItEnds},
	} {
		t.Run(story.name, func(t *testing.T) { story.tell(t, chromium.NewTab(t)) })
	}
}

func menu(view string) string { return `nav a[href="?view=` + view + `"]` }

func followTroubleInAShop(t *testing.T, tab *browser.Tab) {
	shop := os.Expand(rig.ReadFile(t, "testdata/shop.yaml"), func(string) string { return strconv.Itoa(rig.FreePort(t)) })
	catalog, gateway := rig.WriteFile(t, "catalog.yaml", shop), newEdge(t)
	server := rig.Serve(t, "--file", catalog, gateway.flag(), newBuiltInCA(t).flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "storefront-1")
	home := "http://" + server.AdminAddr + "/"
	edit := func(old, edited string) {
		shop = strings.Replace(shop, old, edited, 1)
		rig.Rewrite(t, catalog, shop)
	}

	// A change arrives by itself, and leaves what is being typed alone.
	tab.Prefer("light")
	tab.Open(home)
	tab.AwaitText(".tiles a", "Services", "9")
	tab.AwaitText(".box", "search", "3 of 3 serving")
	tab.Fill("#question", "http://shop.test/a")
	edit("health: passing", "health: critical")
	tab.AwaitText(".box.warn", "search", "2 of 3 serving")
	tab.AwaitText(".changes li", "search", "search-2 gets no traffic")
	tab.AwaitCount(".arrow", 13)
	tab.AwaitCount(".arrow.bad", 1)
	tab.AwaitText(".arrow.bad", "accounts calls payments", "refused")
	tab.Press("pi/orders\r")
	tab.AwaitText("dl", "shop.test/api", "muster.path=/api", "shop.test/orders")
	tab.AwaitText("tr", "api-2", "127.0.9.2:8080", "unknown")
	tab.AwaitText("tr", "shop.test/", "storefront")
	tab.Photograph("explain")

	// The address says all, so it can be shared, and the history works.
	tab.Open(tab.Evaluate("location.href"))
	tab.AwaitText("dl", "shop.test/orders")
	tab.Fill("#question", "accounts payments\r")
	tab.AwaitText("dl", "refused", "muster.allow")
	tab.Photograph("call")
	tab.Evaluate("history.back()")
	tab.Await("document.getElementById('question').value", "http://shop.test/api/orders")

	for view, row := range map[string][]string{
		"services":  {"search", "2 of 3", "grpc"},
		"instances": {"search-2", "127.0.1.2:21004", "critical"},
		"routes":    {"shop.test/api", "edge", "served"},
		"proxies":   {"storefront", "sidecar", "synced"},
		"problems":  {"accounts", "catalog.yaml", "muster.wieght", "Fix"},
		"changes":   {"started to serve"},
	} {
		tab.Click(menu(view))
		tab.AwaitText("#view-"+view+" :is(tr, li)", row...)
		tab.Photograph(view)
	}
	tab.Click(menu("routes"))
	tab.Click("#view-routes .name a")
	tab.AwaitText(".verdict.idle", fmt.Sprintf("http://shop.test:%d/api", rig.Port(string(gateway))))
	tab.Click(menu("map"))
	tab.Click(`#view-map .box a[href$="name=payments"]`)
	tab.AwaitText("#view-service tr", "accounts", "payments", "refused")
	tab.Photograph("service")
	tab.Press("/")
	tab.Await("document.activeElement.id", "search")
	tab.Fill("#search", "127.0.9.2")
	tab.AwaitCount("#view-search tbody tr", 1)
	tab.AwaitText("tr", "api-2")

	expectEveryWordToBeFound(tab, home, "services", "instances", "routes", "proxies", "problems", "calls", "changes")
	expectToFitAPhone(tab, home, map[string]string{
		"overview": "", "services": "?view=services", "instances": "?view=instances", "routes": "?view=routes", "proxies": "?view=proxies",
		"problems": "?view=problems", "changes": "?view=changes", "map": "?view=map", "service": "?view=service&name=api",
		"explain": "?view=explain&q=http://shop.test/api",
	})
	followTheTheme(tab, home)
	expectTextToStayText(t, tab, edit)

	const asks = "(last => (poll(), request !== last))(request)"
	tab.Click("#pause")
	tab.Await(asks, "false")
	tab.Click("#pause")
	tab.Await(asks, "true")

	server.Stop()
	tab.AwaitText("#notice", "does not answer")
	server.Start(t)
	tab.AwaitText("#pause", "Live")
	tab.AwaitCount("#notice", 0)

	tab.Open(fmt.Sprintf("http://elsewhere.test:%d/", rig.Port(server.AdminAddr)))
	tab.AwaitText("body", "is not a name of this server")
	rig.Request{To: server.AdminAddr, Path: "/api/v1/status", Header: http.Header{"Origin": {"http://elsewhere.test"}}}.Expect(t, http.StatusForbidden)
}

func followTheTheme(tab *browser.Tab, home string) {
	const dark = `getComputedStyle(document.body).backgroundColor.match(/\d+/g).every(channel => channel < 64)`
	tab.Open(home)
	tab.Await(dark, "false")
	tab.Photograph("overview")
	tab.Prefer("dark")
	tab.Await(dark, "true")
	tab.Photograph("overview-dark")
	tab.Click("#theme")
	tab.Open(home)
	tab.Await(dark, "false")
}

func expectTextToStayText(t *testing.T, tab *browser.Tab, edit func(old, edited string)) {
	const markup = `<img id=planted src=x onerror="document.title=1">`
	edit("{id: redis-1,", "{id: '"+markup+"',")
	tab.AwaitText(".changes li", markup+" joined")
	tab.AwaitCount("#planted", 0)

	// Were markup to get through all the same, the policy would keep it from running.
	tab.Evaluate(`document.body.append(Object.assign(document.createElement("script"), {text: "window.planted = true"}))`)
	tab.Await("window.planted", "undefined")
	rig.Await(t, "the policy to be enforced", func() error {
		if complaints := tab.TakeComplaints(); len(complaints) != 1 || !strings.Contains(complaints[0], "script-src") {
			return errors.New(strings.Join(complaints, "\n"))
		}
		return nil
	})
}

func signInByName(t *testing.T, tab *browser.Tab) {
	tokenFile := rig.WriteFile(t, "token", "first-token\n")
	server := rig.Serve(t, "--file", rig.Source("examples/catalog.yaml"), "--admin-token-file", tokenFile)
	link := fmt.Sprintf("http://muster.test:%d/?view=service&name=api", rig.Port(server.AdminAddr))

	tab.Open(link)
	tab.Fill("#token", "wrong\r")
	tab.AwaitText("#notice", "does not take that token")
	tab.Photograph("sign-in")
	tab.Fill("#token", "first-token\r")
	tab.AwaitText("tr", "api-1", "passing")
	tab.Await("location.href + document.cookie + document.documentElement.outerHTML.includes('first-token')", link+"false")
	tab.Open(link)
	tab.AwaitText("tr", "api-1", "passing")

	rig.Rewrite(t, tokenFile, "second-token\n")
	tab.Fill("#token", "second-token\r")
	tab.Click("#sign-out")
	tab.AwaitCount("#token", 1)
	tab.Await("sessionStorage.length + ' ' + document.body.innerText.includes('api-1')", "0 false")
}

func browseFiveThousandServices(t *testing.T, tab *browser.Tab) {
	var services strings.Builder
	for i := range 5000 {
		// Few have a route, which is costly under the race detector.
		route := ""
		if i%20 == 0 {
			route = fmt.Sprintf(`,"muster.host=svc-%d.test"`, i)
		}
		fmt.Fprintf(&services, `,{"name":"svc-%d","tags":["muster.upstream.svc-%d=9000"%s],"instances":[{"address":"127.0.0.1","port":1}]}`, i, i/3, route)
	}
	catalog := rig.WriteFile(t, "catalog.json", `{"services":[`+services.String()[1:]+"]}")
	server := rig.Serve(t, "--file", catalog, newEdge(t).flag(), "--admin-host", "muster.test")

	tab.Open(fmt.Sprintf("http://muster.test:%d/", rig.Port(server.AdminAddr)))
	tab.AwaitText(".tiles a", "Services", "5,000")
	tab.AwaitText("footer", "of 5,001 are drawn")
	tab.Photograph("large-overview")
	tab.Click(menu("services"))
	tab.AwaitCount("#view-services tbody tr", 100)
	tab.Click(`[rel="next"]`)
	tab.AwaitText("footer", "101–200 of 5,000")
	tab.Fill("#filter", "svc-4999")
	tab.AwaitCount("tbody tr", 1)
	tab.Click("tbody a")
	tab.AwaitText("#view-service .box", "svc-1666")
	tab.Click(menu("map"))
	tab.Fill("#view-map #filter", "svc-1666")
	tab.AwaitText(".box.centre", "svc-1666")
	tab.Photograph("large-map")
}
