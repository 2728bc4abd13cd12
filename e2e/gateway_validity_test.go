package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

const datedFleet = `
gateways:
  - name: edge
    default: true
    certificates: [{folder: %q}]
    listeners: [{name: secure, address: %q, protocol: https, passthrough: true}]
    routes:
      - {name: all, service: shop, path: /}
      - {name: ended, service: shop, sni: [db.apps.test, lapsed.test], tcp_tls: terminate}
`

func TestAGatewayServesTheCertificatesThatAreValid(t *testing.T) {
	t.Parallel()
	const week = 7 * 24 * time.Hour
	folder, secure, now := t.TempDir(), newEdge(t), time.Now()
	add := func(file string, notBefore, notAfter time.Time, names ...string) *rig.Certificates {
		made := rig.NewCertificatesBetween(t, notBefore, notAfter, names...)
		rig.Rewrite(t, filepath.Join(folder, file+".pem"), made.Combined(t))
		return made
	}
	valid := func(file string, names ...string) *rig.Certificates {
		return add(file, now.Add(-week), now.Add(week), names...)
	}
	expired := func(file string, names ...string) { add(file, now.Add(-2*week), now.Add(-week), names...) }
	future := func(file string, names ...string) { add(file, now.Add(week/2), now.Add(3*week), names...) }

	// The first by name would be the default.
	expired("a-default", "default.test")
	heir, apps, shop := valid("z-default", "default.test"), valid("apps", "*.apps.test"), valid("shop", "shop.test")
	future("shop-next", "shop.test")
	future("apps-next", "*.apps.test")
	future("early", "early.apps.test")
	expired("old", "old.apps.test")
	expired("db", "db.apps.test", "lapsed.test")
	catalog := rig.WriteFile(t, "catalog.yaml", "services:\n"+instanceOf(rig.StartBackend(t, "shop")))
	server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(datedFleet, folder, secure)))
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	to := func(name string, signers ...*rig.Certificates) rig.Request {
		return rig.Request{To: string(secure), Host: name, TLS: rig.Trusting(t, signers...)}
	}
	// With an IP there is no server name.
	for name, signer := range map[string]*rig.Certificates{
		"shop.test": shop, "x.apps.test": apps, "early.apps.test": apps, "old.apps.test": apps, "db.apps.test": apps, "127.0.0.1": heir,
	} {
		if got, err := to(name, signer).Try(); err != nil || got.Backend() != "shop" {
			t.Errorf("%s: %v, status %d", name, err, got.Status)
		}
	}
	var problems []string
	for _, problem := range server.Status(t).Problems {
		problems = append(problems, filepath.Base(problem.Subject)+" "+problem.Severity)
	}
	if got, want := strings.Join(problems, ", "), "a-default.pem warning, db.pem error, old.pem warning"; got != want {
		t.Fatalf("the problems are %q, want %q", got, want)
	}

	// One name's certificate ends, another's begins, and a third's file is overwritten ahead of time.
	// A certificate gives way five seconds before its end.
	changeOver := time.Now().Add(6 * time.Second).Truncate(time.Second)
	starting := add("starting", changeOver, now.Add(week), "starting.apps.test")
	renewed := add("shop", changeOver, now.Add(2*week), "shop.test")
	ending := add("ending", now.Add(-week), changeOver.Add(5*time.Second), "ending.apps.test")
	to("ending.apps.test", ending).AwaitStatus(t, http.StatusOK)
	held := to("ending.apps.test", ending).Hold(t)
	held.Expect(t, "shop")
	stops := []func(){
		to("starting.apps.test", apps, starting).KeepSending(t), to("shop.test", shop, renewed).KeepSending(t), to("ending.apps.test", apps, ending).KeepSending(t),
	}
	to("ending.apps.test", apps).AwaitStatus(t, http.StatusOK)
	to("starting.apps.test", starting).AwaitStatus(t, http.StatusOK)
	to("shop.test", renewed).AwaitStatus(t, http.StatusOK)
	for _, stop := range stops {
		stop()
	}
	held.Expect(t, "shop")
	if drained := envoy.Sum(t, `downstream_cx_drain_close$`); drained > 0 {
		t.Errorf("%d connections were drained", drained)
	}
}
