package consul

import (
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFaultsReportAFailureAndChangeNothing(t *testing.T) {
	for name, test := range map[string]struct {
		begin func(*fakeConsul)
		want  string
	}{
		"500":             {func(c *fakeConsul) { c.failing[""] = http.StatusInternalServerError }, "answered 500: refused by the test"},
		"403":             {func(c *fakeConsul) { c.failing[""] = http.StatusForbidden }, "the ACL token is unknown"},
		"429 on one read": {func(c *fakeConsul) { c.failing["health/service/a"] = http.StatusTooManyRequests }, "answered 429"},
		"no node visible": {func(c *fakeConsul) { c.blindToken = "secret" }, "no node is visible"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := newFake(t)
			end := func() {
				clear(consul.failing)
				consul.blindToken = "blind"
			}
			consul.register("a", "n1", 1, "")
			consul.edit(func() { test.begin(consul) })
			o := follow(t, consul, Options{Token: "secret"})
			o.awaitFailure(test.want)
			o.checkHistory()
			consul.edit(end)
			o.awaitContent("a@n1:1")
			o.awaitBlockingQueries()

			// Only the names wake, as a change of rights moves no index.
			consul.edit(func() { test.begin(consul) }, namesFeed)
			o.awaitFailure(test.want)
			consul.register("a", "n1", 2, "")
			consul.edit(end)
			o.awaitContent("a@n1:2")
			o.checkHistory("a@n1:1", "a@n1:2")
		})
	}
}

func TestEmptyCatalogOfARestartedServerErasesNothing(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	consul.register("a", "n1", 1, "passing")
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()
	consul.edit(func() {
		clear(consul.nodes)
		clear(consul.entries)
	}, namesFeed, checksFeed, nodesFeed)
	o.awaitFailure("no node is visible")
	consul.register("a", "n1", 2, "passing")
	o.awaitContent("a@n1:2")
	o.checkHistory("a@n1:1", "a@n1:2")
}

func TestFallingIndexIsFollowed(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	consul.register("a", "n1", 1, "passing")
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()
	consul.edit(func() {
		entry := consul.entries["a@n1"]
		consul.index, entry.Service.Port, entry.Service.ModifyIndex = 5, 2, 5
		consul.entries["a@n1"] = entry
	}, namesFeed, checksFeed, nodesFeed)
	o.awaitContent("a@n1:2")
	o.awaitBlockingQueries()
	consul.register("a", "n1", 2, "critical")
	o.awaitContent("a@n1:2!")
}

func TestTokenFileIsFollowed(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	consul.register("a", "n1", 1, "")
	path := writeFile(t, filepath.Join(t.TempDir(), "token"), "\ufefffirst\r\n")
	o := follow(t, consul, Options{Token: "unused", TokenFile: path})
	o.awaitBlockingQueries()

	writeFile(t, path, "")
	consul.register("a", "n1", 2, "")
	o.awaitContent("a@n1:2")
	o.await("the first token to outlast an empty file", func() bool { return consul.lastToken == "first" })

	writeFile(t, path, "blind")
	o.awaitFailure("no node is visible")
	writeFile(t, path, "second")
	o.awaitContent("a@n1:2")
	o.checkHistory("a@n1:1", "a@n1:2")
}

func TestCAFileImpliesHTTPS(t *testing.T) {
	t.Parallel()
	consul := newUnstartedFake(t)
	consul.StartTLS()
	consul.register("a", "n1", 1, "")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: consul.Certificate().Raw})
	ca := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(certificate))
	follow(t, consul, Options{CAFile: ca}).awaitContent("a@n1:1")
	follow(t, consul, Options{CAFile: ca, TLSServerName: "other.test"}).awaitFailure("not other.test")
}

func TestNewRefusesUnreadableFiles(t *testing.T) {
	address, folder := newFake(t).URL, t.TempDir()
	for want, options := range map[string]Options{
		"token file: open": {TokenFile: filepath.Join(folder, "missing")},
		"is empty":         {TokenFile: writeFile(t, filepath.Join(folder, "empty"), "\n")},
		"missing.pem":      {CAFile: filepath.Join(folder, "missing.pem")},
	} {
		options.Address = address
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
