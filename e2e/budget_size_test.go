package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

func headerTags(count, length int) (tags []string) {
	for i := range count {
		tags = append(tags, fmt.Sprintf("muster.response_headers.set.H%d=%s", i, strings.Repeat("v", length)))
	}
	return tags
}

// commaList joins so many texts of a format with commas.
func commaList(format string, count int) string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(texts, ",")
}

func TestARouteWithNoHostIsNotCopiedForEachHost(t *testing.T) {
	t.Parallel()
	gateway, app, office := newEdge(t), rig.StartBackend(t, "app").Port, rig.StartBackend(t, "office").Port
	var apps []string
	for i := range 4 {
		apps = append(apps, listed(fmt.Sprint("app", i), app, fmt.Sprintf(`"muster.host=%s"`, commaList(fmt.Sprintf("h%%d.%d.test", i), 250)), "muster.path=/app"))
	}
	text := "services:\n" + strings.Join(apps, "")
	catalog := rig.WriteFile(t, "catalog.yaml", text)
	server := rig.Serve(t, "--file", catalog, gateway.flag())
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	received := func() uint64 { return envoy.Sum(t, `upstream_cx_rx_bytes_total$`) }
	before := received()

	allowed := fmt.Sprintf(`"muster.ip_allow=127.0.0.1,%s,%s"`, commaList("192.0.2.%d", 150), commaList("198.51.100.%d", 149))
	rig.Rewrite(t, catalog, text+listed("office", office, append(headerTags(100, 20), "muster.path=/office", allowed)...))
	gateway.request("h7.3.test", "/office").AwaitBackends(t, "office")
	if sent := received() - before; sent < 10<<10 || sent > 1<<20 {
		t.Errorf("the table of 1,000 hosts and one more route has %d bytes", sent)
	}
	expectRoutes(t, server, gateway, map[string]string{
		"h7.3.test/app": "app", "h249.0.test/office": "office", "other.test/office": "office", "h7.3.test/": "404", "other.test/app": "404", "h250.0.test/app": "404",
	})
	rig.Request{To: string(gateway), Host: "h7.3.test", Path: "/office", From: "127.0.0.2"}.Expect(t, http.StatusForbidden)
	server.AwaitNoProblems(t)
}

func TestARouteThatIsTooLargeOnceUnfoldedIsRefused(t *testing.T) {
	t.Parallel()
	gateway, app := newEdge(t), rig.StartBackend(t, "large").Port
	tags := append(headerTags(10, 2000), fmt.Sprintf(`"muster.host=%s"`, commaList("h%d.test", 100)), "muster.route.small.host=small.test")
	catalog := catalogOf(t, map[string]string{"rest": "muster.path=/"}) + listed("large", app, tags...)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	if expectRoutes(t, server, gateway, map[string]string{"h1.test/": "403", "small.test/": "large", "other.test/": "rest"}); !t.Failed() {
		server.AwaitProblem(t, "service large", "more than the limit of 1 MiB")
	}
}

const limitedFleet = `
gateways:
  - name: edge
    default: true
    certificates: [{cert_file: %q, key_file: %q}, {cert_file: %q, key_file: %q}]
    listeners: [{name: web, address: %q}, {name: secure, address: %q, protocol: https}]
    patches: [{route: each, merge: {route: {timeout: 60s}}}]
`

func TestARateLimitOutlastsChangesOfOtherRoutes(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		const five = "muster.rate_limit.requests=5, muster.rate_limit.per=1h"
		web, secure, app := newEdge(t), newEdge(t), rig.StartBackend(t, "app").Port
		first, second := rig.NewCertificates(t, "a.test"), rig.NewCertificates(t, "b.test")
		config := fmt.Sprintf(limitedFleet, first.CertFile, first.KeyFile, second.CertFile, second.KeyFile, web, secure)
		text := "services:\n" + listed("all", app, `"muster.host=a.test,b.test"`, five) + listed("each", app, "muster.host=each.test", five, "muster.rate_limit.per_client=true")
		catalog := rig.WriteFile(t, "catalog.yaml", text)
		rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", config)).RunEnvoy(t, protocol, "--gateway", "edge")

		passed := map[string]int{}
		send := func(what string, request rig.Request) {
			for range 5 {
				response, err := request.Try()
				if rig.Check(t, err); response.Status == http.StatusOK {
					passed[what]++
				}
			}
		}
		for i := range 10 {
			send("two hosts", web.request([]string{"a.test", "b.test"}[i%2], "/"))
			send("one client", web.request("each.test", "/"))
			send("another client", rig.Request{To: string(web), Host: "each.test", From: "127.0.0.2"})
			send("HTTPS", rig.Request{To: string(secure), Host: "a.test", TLS: &tls.Config{InsecureSkipVerify: true}})
			if i == 0 {
				send("HTTPS", rig.Request{To: string(secure), Host: "a.test", TLS: &tls.Config{InsecureSkipVerify: true, ServerName: "b.test"}})
			}
			host := fmt.Sprint("other", i, ".test")
			rig.Rewrite(t, catalog, text+listed("other", app, "muster.host="+host))
			web.request(host, "/").AwaitStatus(t, http.StatusOK)
			rig.Request{To: string(secure), Host: host, TLS: &tls.Config{InsecureSkipVerify: true}}.AwaitStatus(t, http.StatusOK)
		}
		for _, what := range []string{"two hosts", "one client", "another client", "HTTPS"} {
			if passed[what] != 5 {
				t.Errorf("%s: %d requests passed a limit of 5 an hour", what, passed[what])
			}
		}
	})
}

func TestLimitsOfOneService(t *testing.T) {
	besideOthers(t)
	tagged := func(t *testing.T, tags string) rig.Command {
		t.Helper()
		return checkCatalog(t, "services: [{name: api, instances: [{address: 10.0.0.1, port: 80, tags: ["+tags+"]}]}]", "--gateway=edge=:8080")
	}
	tryLimits(t, map[string]limitTrial{
		// Each route has a little over 32 KiB.
		"bytes": {limit: 31, refusal: "more than the limit of 1 MiB", command: func(t *testing.T, count int) rig.Command {
			return tagged(t, numbered(count, "'muster.route.r#.host="+commaList("h%d.r#.test", 14)+"', muster.route.r#.request_headers.set.A="+padded("", 2000)+","))
		}},
		"settings towards one pool": {limit: 32, refusal: "limit of 32 different settings", command: func(t *testing.T, count int) rig.Command {
			return tagged(t, numbered(count, "muster.route.r#.host=h#.test, muster.route.r#.connect_timeout=1#s,"))
		}},
	})
}
