package server

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
)

func TestAReloadAppliesAllOrNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	fleet := func(name string, port int) string {
		return fmt.Sprintf("gateways: [{name: %s, default: true, listeners: [{name: web, address: ':%d'}]}]\n", name, port)
	}
	const files = "files: [catalog.yaml]\n"
	for name, text := range map[string]string{"muster.yaml": files + fleet("edge", 1), "catalog.yaml": "services: [{name: api, tags: [muster.host=api.test, muster.gateway=edge]}]"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	r := Reloading{Loader: config.NewLoader(flags, config.Sources|config.Rules), Level: zap.NewAtomicLevel()}
	err := flags.Parse([]string{"--config=muster.yaml", "--admin-addr=127.0.0.1:9"})
	if err == nil {
		r.Started, err = r.Loader.Load()
	}
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(r.Started, zap.NewNop())
	if err != nil || p.Read(t.Context()) != nil {
		t.Fatal(err, p.Problems())
	}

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
		{files + fleet("other", 5), 0, `names gateway "edge", which is not configured`},
		{files + fleet("edge", 6) + "verbosity: error\npools: [{service: api, members: [{source: 'file:./catalog.yaml'}]}]", 6, ""},
	} {
		p.reload(r, []byte(step.text), nil)
		var port uint32
		if resources, err := p.server.Render(catalog.ProxyIdentity{Gateway: "edge"}); err == nil {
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
