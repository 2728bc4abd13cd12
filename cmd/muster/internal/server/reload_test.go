package server

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/merged"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

// startWatching runs the watcher of a server whose source is catalog.yaml. settle returns once all that came
// before it has been applied, which it learns by adding a service to that file.
func startWatching(t *testing.T, c *config.Config, logger *zap.Logger) (s *Server, settle func()) {
	t.Helper()
	original, err := os.ReadFile("catalog.yaml")
	if err == nil {
		s, err = New(c, logger)
	}
	if err != nil {
		t.Fatal(err)
	}
	changes, marks := make(chan watch.Change, 100), 0
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { s.watcher.Run(t.Context(), func(change watch.Change) { changes <- change }) })
	s.apply(<-changes)
	return s, func() {
		marks++
		mark := fmt.Sprint("mark", marks)
		writeFile(t, "catalog.yaml", strings.Replace(string(original), "services: [", "services: [{name: "+mark+"}, ", 1))
		for !slices.ContainsFunc(s.catalog.Services(), func(service *merged.Service) bool { return service.Name.Name == mark }) {
			s.apply(<-changes)
		}
	}
}

func TestAReloadAppliesAllOrNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	fleet := func(name string, port int) string {
		return fmt.Sprintf("gateways: [{name: %s, default: true, listeners: [{name: web, address: ':%d'}]}]\n", name, port)
	}
	const files = "files: [catalog.yaml]\n"
	for name, text := range map[string]string{"muster.yaml": files + fleet("edge", 1), "catalog.yaml": "services: [{name: api, tags: [muster.host=api.test, muster.gateway=edge]}]"} {
		writeFile(t, name, text)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	r := &reloader{ReloadOptions: ReloadOptions{Loader: config.NewLoader(flags, config.Sources|config.Rules), Level: zap.NewAtomicLevel()}}
	err := flags.Parse([]string{"--config=muster.yaml", "--admin-addr=127.0.0.1:9"})
	if err == nil {
		r.Started, err = r.Loader.Load()
	}
	if err != nil {
		t.Fatal(err)
	}
	p, settle := startWatching(t, r.Started, zap.NewNop())
	r.server = p
	// From here on only the watcher reads the file, as it does before it publishes an edit of the catalog.
	p.reloader.Store(r)
	routed := func(port int, keys string) string {
		return strings.Replace(fleet("edge", port), "default:", keys+", default:", 1)
	}
	const marathon, route = "marathon: {urls: m.test}\n", "routes: [{name: r, host: r.test, service: api"

	for _, step := range []struct {
		text string
		// port is that of the fleet's listener afterwards, 0 for no such fleet.
		port    uint32
		problem string
	}{
		{files + fleet("edge", 2) + "admin_addr: 127.0.0.1:7", 2, ""},
		{"", 2, "muster.yaml: the file is empty"},
		{fleet("edge", 3), 2, "no source is left"},
		{files + fleet("edge", 3) + "pools:\n- service: api\n  members:\n  - source: flie", 2, `muster.yaml:6: pools[0].members[0]: pool "api": there is no source "flie"`},
		{files + fleet("edge", 3) + "xds_addr: 192.0.2.1:1", 2, "not a loopback address"},
		{files + fleet("edge", 3) + "marathon: {urls: m.test}\npools: [{service: api, members: [{source: marathon}]}]", 2, "restart the server; until then"},
		{files + fleet("edge", 4) + "marathon: {urls: m.test}\ndns_refresh: 1s", 4, "a change to dns_refresh, marathon needs a restart"},
		{files + routed(7, "dialects: [fabio], "+route+"}]"), 7, ""},
		{files + marathon + routed(8, "dialects: [fabio]"), 7, "route r of gateway edge would be gone"},
		{files + marathon + routed(8, route+"}]"), 7, "dialect fabio of gateway edge would be gone"},
		{files + marathon + fleet("other", 8), 7, "gateway edge would be gone"},
		{files + marathon + routed(8, "dialects: [fabio], "+route+", ip_allow: 10.0.0.0/8}]"), 8, "a change to marathon needs a restart"},
		{files + fleet("other", 5), 0, `names gateway "edge", which is not configured`},
		{files + fleet("edge", 6) + "verbosity: error\npools: [{service: api, members: [{source: 'file:./catalog.yaml'}]}]", 6, ""},
	} {
		writeFile(t, "muster.yaml", step.text)
		settle()
		var port uint32
		if resources, err := p.xds.Render(catalog.ProxyIdentity{Gateway: "edge"}); err == nil {
			port = resources.Listeners[0].GetAddress().GetSocketAddress().GetPortValue()
		}
		if problems := p.Problems(); port != step.port || !strings.Contains(fmt.Sprint(problems), step.problem) || step.problem == "" && len(problems) > 0 {
			t.Errorf("after %q the port is %d and the problems are %v; want %d and %q", step.text, port, problems, step.port, step.problem)
		}
	}
	if r.Level.Level() != zap.ErrorLevel {
		t.Errorf("the log level is %v", r.Level)
	}
}
