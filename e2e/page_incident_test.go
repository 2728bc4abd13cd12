package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/browser"
	"github.com/muster/muster/e2e/internal/rig"
)

const incidentConfig = `
files: [%q]
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    listeners:
      - {name: web, address: %q}
      - {name: secure, address: %q, protocol: auto}
    routes:
      - {name: split, host: split.test, split: ["fine:1", "down:9"]}
      - {name: both, host: both.test, service: fine}
  - name: inner
    listeners: [{name: web, address: %q}]
    routes:
      - {name: both, host: both.test, service: down}
`

// incident is a site with a real gateway, through which requests keep failing for many causes.
type incident struct {
	*editableCatalog
	server *rig.Server
	home   string
	sick   *rig.Backend
	// mended ends the errors of the service flaky.
	mended *atomic.Bool
}

func startIncident(t *testing.T) incident {
	t.Helper()
	site := incident{sick: rig.StartBackend(t, "sick"), mended: &atomic.Bool{}}
	site.sick.SetHealthy(false)
	var served atomic.Int64
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1)%3 == 0 && !site.mended.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(flaky.Close)
	var ports []string
	for name, port := range map[string]int{
		"$GOOD": rig.StartBackend(t, "good").Port, "$SICK": site.sick.Port, "$FLAKY": rig.Port(flaky.Listener.Addr().String()), "$CLOSED": rig.FreePort(t),
	} {
		ports = append(ports, name, strconv.Itoa(port))
	}
	site.editableCatalog = newEditableCatalog(t, strings.NewReplacer(ports...).Replace(rig.ReadFile(t, "testdata/incident.yaml")))
	gateway, secure := newEdge(t), newEdge(t)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(incidentConfig, site.path, gateway, secure, newEdge(t)))
	site.server = rig.Serve(t, "--config", config, newBuiltInCA(t).flag())
	site.server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--file", site.path, "--node", "edge-1")
	site.home = "http://" + site.server.AdminAddr + "/"

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	var sending sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		sending.Wait()
	})
	sending.Go(func() {
		for pace := time.Tick(time.Second); ctx.Err() == nil; <-pace {
			for name := range strings.FieldsSeq("fine fine fine flaky flaky dead unchecked private down guarded meshed portless nobody open shut") {
				_, _ = gateway.request(name+".test", "/orders?token=hunter2").TryWithin(ctx) // The page is to say what became of it.
			}
			_, _ = gateway.request("slow.test", "/slow?for=5s").TryWithin(ctx)
			_, _ = rig.Request{To: string(secure), Host: "uncertified.test", TLS: &tls.Config{MinVersion: tls.VersionTLS12}}.TryWithin(ctx)
		}
	})
	return site
}

func (site incident) explain(tab *browser.Tab, question string) {
	tab.Open(site.home + "?view=explain&q=" + url.QueryEscape(question))
}

// rowWith selects the rows that have an element.
func rowWith(selector string) string { return "tr:has(" + selector + ")" }

func (site incident) failingInstancesAreNeverGreen(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=instances")
	tab.AwaitText(rowWith(".pill.good"), "fine-1", "healthy", "/s")
	tab.AwaitText(rowWith(".pill.idle"), "quiet-1", "unknown")
	tab.AwaitText(rowWith(".pill.warn"), "flaky-1", "degraded", "answered 500")
	tab.AwaitText(rowWith(".pill.bad"), "unchecked-1", "fails its check")
	tab.AwaitText(rowWith(".pill.bad"), "dead-1", "connection")
	tab.AwaitText(rowWith(".pill:is(.bad, .warn)"), "meshed-1", "sidecar")
	tab.Photograph("incident-instances")

	tab.Click(menu("services"))
	tab.AwaitText(rowWith(".pill.warn")+":has(.sparkline .bad[d^=M])", "flaky", "degraded", "%")
	tab.AwaitText(rowWith(".pill.bad"), "unchecked", "failing")
	tab.AwaitText(rowWith(".pill.idle"), "quiet", "unknown")
	tab.AwaitText(rowWith(".pill.warn"), "private", "refused")
	tab.AwaitText(".coverage", "prox")
	tab.Photograph("incident-services")

	tab.Click(`tbody a[href$="name=flaky"]`)
	tab.AwaitText(".verdict.warn", "flaky")
	tab.AwaitText(".charts .requests", "/s")
	tab.AwaitText(".charts .errors", "%", "peak")
	tab.AwaitText(".charts .latency", "ms", "median")
	tab.AwaitText(".problems li", "flaky-1", "Fix:")
	tab.Photograph("incident-service")

	tab.Click(menu("routes"))
	tab.AwaitText(rowWith(".pill.good"), "open.test", "healthy")
	tab.AwaitText(rowWith(".pill.warn"), "shut.test", "refused")

	tab.Click(menu("map"))
	tab.AwaitText(".arrow.good:not(.quiet)", "edge calls fine", "/s")
	tab.AwaitText(".arrow.warn:not(.quiet)", "edge calls flaky", "% errors")
	tab.AwaitText(".arrow.idle.quiet", "edge calls quiet")
	const width = `(name => +document.querySelector('.arrow[href$="q=' + name + '"] .line').getAttribute("stroke-width"))`
	tab.Await(width+`("fine") > `+width+`("portless") && `+width+`("portless") > `+width+`("quiet")`, "true")
	tab.Photograph("incident-map")
}

func (site incident) failedRequestsHaveTheirCauses(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=failures")
	for host, cause := range map[string]string{
		"nobody.test": "no route matched", "down.test": "no instance was healthy", "flaky.test": "answered with an error", "slow.test": "timed out",
		"meshed.test": "refused the connection", "private.test": "access rule denied", "guarded.test": "auth service did not answer",
	} {
		tab.AwaitText(".failures li", "GET "+host, cause, "now")
	}
	tab.AwaitText(".failures li", "uncertified.test", "no certificate for that name", "now")
	tab.Await(`document.documentElement.outerHTML.includes("hunter2")`, "false")
	tab.Photograph("incident-failures")

	tab.Open(site.home + "?view=routes&q=flaky.test")
	tab.Click(`tr a[href^="?view=failures"]`)
	tab.AwaitCount("#view-failures li", 1)
	tab.AwaitText(".failures li", "GET flaky.test/orders → 500")
	site.explain(tab, "http://flaky.test/")
	tab.AwaitText(".verdict.warn", "flaky")
	tab.AwaitText("tr", "flaky.test/orders", "500")
	tab.Photograph("incident-explain")

	expectToFitAPhone(tab, site.home, map[string]string{
		"incident-overview": "", "incident-services": "?view=services", "incident-service": "?view=service&name=flaky",
		"incident-failures": "?view=failures", "incident-routes": "?view=routes", "incident-explain": "?view=explain&q=http://flaky.test/",
	})
	tab.Open(site.home)
	tab.Photograph("incident-overview")
	site.mend()
}

func (site incident) headlinesSayWhatFails(_ *testing.T, tab *browser.Tab) {
	for question, want := range map[string][]string{
		"http://guarded.test/":     {"bad", "forward auth asks auth"},
		"http://split.test/":       {"warn", "90% of requests fail", "at down"},
		"http://both.test/":        {"warn", "On gateway inner it is answered 503"},
		"https://fine.test/":       {"bad", "no certificate for fine.test"},
		"http://unenabled.test/":   {"bad", "404", "add traefik.enable=true"},
		"http://unparsed.test/x":   {"bad", "404", "correct the rule"},
		"http://relative.test/api": {"bad", "404", "muster.path=api", "Fix:"},
		"http://disabled.test/":    {"bad", "404", "muster.enable=false", "Fix:"},
		"http://quiet.test/":       {"idle", "goes to quiet"},
		"http://fine.test/":        {"good", "goes to fine"},
	} {
		site.explain(tab, question)
		tab.AwaitText(".verdict."+want[0], want[1:]...)
	}
}

func (site incident) pastedQuestionsAreTakenAndScopesNamed(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=explain")
	for i, pasted := range []string{"curl -s http://fine.test/%d", "GET http://fine.test/%d", `"http://fine.test/%d"`} {
		tab.Fill("#question", fmt.Sprintf(pasted, i)+"\r")
		tab.AwaitText(".verdict", fmt.Sprintf("GET http://fine.test/%d goes to fine", i))
	}
	tab.Open(site.home + "?view=routes&q=inner")
	tab.Click("tbody .name a")
	tab.AwaitText(".verdict", "both.test")
	tab.Fill("#question", "http://fine.test/\r")
	tab.AwaitText(".verdict", "404", "for gateway inner only", "On gateway edge it goes to fine")
	tab.Click(`[data-key="scope"] a`)
	tab.AwaitText(".verdict", "GET http://fine.test/ goes to fine")
}

func (site incident) routesAreListedAsTheyAreTried(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=routes")
	tab.Fill("#filter", "a.wild.test")
	const tried = `[...document.querySelectorAll('[data-key="tried"] tbody tr')]
		.filter((row) => row.querySelector("[data-label=Gateway] small").innerText === "web").map((row) => row.querySelector("[data-label=To] a").innerText)`
	tab.Await(tried, "wild,exact,regex")
	tab.Photograph("incident-routes-for-host")
	tab.Fill("#filter", "b.wild.test")
	tab.Await(tried, "wild,regex")

	tab.Open(site.home + "?view=routes&only=trouble")
	tab.AwaitText(rowWith(".pill.bad"), "relative.test", "not served", "muster.path=api")
	tab.AwaitText(rowWith(".pill.bad"), "a.wild.test", "can never win")
	tab.AwaitText(rowWith(".pill.bad"), "down.test", "gets no traffic")
	tab.AwaitText(rowWith(".pill.warn"), "split.test", "some of its requests fail")
	tab.Photograph("incident-routes")
}

func (site incident) aPortInTraefiksTagsIsEnough(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=service&name=portless")
	tab.AwaitText(".verdict.good", "Service portless: the one instance gets traffic")
	tab.AwaitText(rowWith(".pill.good"), "portless-1", "healthy")
	tab.AwaitText(".box.good", "portless")
	tab.AwaitText(".arrow.good", "edge calls portless")
	tab.Click(`[data-key="routes"] .name a`)
	tab.AwaitText(".verdict.good", "goes to portless")
	tab.Await(`document.querySelector(".verdict").innerText.includes("@traefik")`, "false")
}

func (site incident) aServiceWithNothingServingIsAProblem(_ *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=service&name=down")
	tab.AwaitText(".verdict.bad", "down")
	tab.AwaitText(`[data-key="problems"] li`, "error", "the file gives its health as critical", "Fix:")
	tab.Click(menu("problems"))
	tab.AwaitText("#view-problems li", "auth", "critical")

	// The red count is of all the services that are red.
	tab.Await(`(async () => {
		const read = async (query) => new DOMParser().parseFromString(await (await fetch(query)).text(), "text/html");
		const red = (await read("?view=services")).querySelectorAll(".state .pill.bad").length;
		return red > 2 && (await read("?view=overview")).querySelector(".concerns").textContent.includes(red + " services failing");
	})()`, "true")
}

func (site incident) aProxyToRestartIsFoundByThatWord(t *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=proxies")
	tab.Fill("#filter", "restart")
	tab.AwaitText(".empty", "None")
	site.replace(t, "log_level: warn", "log_level: error")
	tab.AwaitText(rowWith(".pill.warn"), "edge", "needs restart", "log_level: warn → error")
}

// run runs a command that the page shows, in a real shell.
func (site incident) run(t *testing.T, command string) {
	t.Helper()
	path := "PATH=" + filepath.Dir(rig.Program("muster")) + string(os.PathListSeparator) + os.Getenv("PATH")
	rig.Command{Path: "sh", Args: []string{"-c", command}}.With(path).Output(t)
}

func (site incident) overridesShowWithTheirCommands(t *testing.T, tab *browser.Tab) {
	tab.Open(site.home + "?view=service&name=pair")
	tab.Click(".action summary")
	site.run(t, tab.Evaluate(`document.querySelector(".action[open] .command").innerText`)+" --reason 'disk <errors>'")
	tab.AwaitText(rowWith(".pill.warn"), "it's $(one)", "drained", "ago", "disk <errors>")

	site.server.Ask(t, "freeze", "--reason", "the incident")
	tab.AwaitText(`[data-key="freeze"]`, "frozen", "ago", "the incident")
	site.replace(t, "muster.host=pair.test", "muster.host=couple.test")
	tab.AwaitText(`[data-key="waiting"] li`, "pair", "route")
	tab.Photograph("overridden-service")
	tab.Click(menu("overrides"))
	tab.AwaitText(`#view-overrides [data-key="waiting"] li`, "pair", "route")
	tab.Photograph("overrides")
	expectToFitAPhone(tab, site.home, map[string]string{"overrides": "?view=overrides"})

	site.run(t, tab.Evaluate(`[...document.querySelectorAll('[data-key="active"] .command')].map((e) => e.innerText).join(" && ")`))
	tab.AwaitText(`[data-key="active"] .empty`, "None")
	tab.AwaitCount(`[data-key="freeze"]`, 0)
}

// mend ends two of the faults. It takes reports some seconds to show that.
func (site incident) mend() {
	site.mended.Store(true)
	site.sick.SetHealthy(true)
}

func (site incident) troubleClearsWhenItEnds(_ *testing.T, tab *browser.Tab) {
	site.mend()
	tab.Open(site.home + "?view=service&name=unchecked")
	tab.AwaitText(rowWith(".pill.good"), "unchecked-1", "healthy")
	tab.Open(site.home + "?view=service&name=flaky")
	tab.AwaitText(".verdict.good", "flaky")
	tab.AwaitText(".failures li", "ended", "answered with an error")
	tab.AwaitCount(`[data-key="problems"]`, 0)
}
