package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/e2e/internal/rawhttp"
	"github.com/muster/muster/e2e/internal/rig"
)

var (
	httpSeed   = flag.Uint64("http.seed", 1, "the seed of the random requests that are compared with Traefik")
	httpProbes = flag.Int("http.probes", 150, "how many of those there are")
)

// httpWays are the addresses that lead to one service.
type httpWays struct {
	dialect, native, sidecars string
	// envoyMinor is the 40 of Envoy 1.40.
	envoyMinor int
}

func (w httpWays) byName() map[string]string {
	return map[string]string{"dialect route": w.dialect, "native route": w.native, "sidecars": w.sidecars}
}

const (
	oneServiceForTraefik = `
http:
  routers: {all: {rule: "PathPrefix(` + "`/`" + `)", service: all}}
  services: {all: {loadBalancer: {servers: [{url: "http://127.0.0.1:%d"}]}}}
`
	oneServiceThreeWays = `
services:
  - name: dialect
    tags: [traefik.enable=true, traefik.http.routers.all.entrypoints=dialect, "traefik.http.routers.all.rule=PathPrefix(` + "`/`" + `)"]
    instances: [{address: 127.0.0.1, port: %[1]d}]
  - {name: native, tags: [muster.path=/, muster.listener=native], instances: [{address: 127.0.0.1, port: %[1]d}]}
  - {name: api, tags: [muster.protocol=http, muster.sidecar.port=%[2]d, muster.allow=web], instances: [{address: 127.0.0.1, port: %[1]d}]}
  - {name: web, tags: [muster.upstream.api=%[3]d], instances: [{address: 127.0.0.1}]}
`
	twoListeners = `gateways: [{name: edge, default: true, dialects: [traefik], listeners: [{name: dialect, address: %q}, {name: native, address: %q}]}]`
)

// startMusterWays starts a gateway and two sidecars with mTLS.
func startMusterWays(t *testing.T, servicePort int, serverArgs ...string) httpWays {
	t.Helper()
	address := func() string { return rig.Local(rig.FreePort(t)) }
	w := httpWays{dialect: address(), native: address(), sidecars: address()}
	server := rig.Serve(t, append(serverArgs, newBuiltInCA(t).flag(),
		"--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(oneServiceThreeWays, servicePort, rig.FreePort(t), rig.Port(w.sidecars))),
		"--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(twoListeners, w.dialect, w.native)))...)
	for _, proxy := range []string{"--gateway=edge", "--sidecar-for=api", "--sidecar-for=web"} {
		w.envoyMinor = server.RunEnvoy(t, rig.Delta, proxy).MinorVersion(t)
	}
	for _, way := range w.byName() {
		rig.Request{To: way}.AwaitStatus(t, http.StatusOK)
	}
	return w
}

func TestServicesAndClientsGetWhatTraefikGivesThem(t *testing.T) {
	t.Parallel()
	service, traefik := rawhttp.StartService(t, rig.FreePort(t)), rig.Local(rig.FreePort(t))
	w := startMusterWays(t, service.Port)
	rig.StartTraefikWith(t, "--entrypoints.web.address="+traefik,
		"--providers.file.filename="+rig.WriteFile(t, "traefik.yaml", fmt.Sprintf(oneServiceForTraefik, service.Port)))
	rig.Request{To: traefik}.AwaitStatus(t, http.StatusOK)

	probes, d := writtenProbes(), dice{rand.New(rand.NewPCG(*httpSeed, 0))}
	for i := range *httpProbes {
		probes[fmt.Sprintf("random probe %d of seed %d", i, *httpSeed)] = d.httpProbe()
	}
	expected := slices.Concat(knownDifferences, differencesOfEnvoy(w.envoyMinor))
	var seen sync.Map
	var all errgroup.Group
	all.SetLimit(8)
	for name, probe := range probes {
		all.Go(func() error {
			reference := service.Send(t.Context(), traefik, probe)
			for way, address := range w.byName() {
				c := comparison{Probe: probe, sidecars: way == "sidecars", address: address, want: maps.Clone(reference), got: service.Send(t.Context(), address, probe)}
				for _, known := range expected {
					before := c.differences()
					if known.allow(&c); !slices.Equal(before, c.differences()) {
						seen.Store(known.row, true)
					}
				}
				if differences := c.differences(); len(differences) > 0 {
					t.Errorf("%q (%s %s), by the %s:\n%s", name, c.Method, rawhttp.Abridge(c.Target), way, strings.Join(differences[:min(len(differences), 8)], "\n"))
				}
			}
			return nil
		})
	}
	rig.Check(t, all.Wait())
	manual := rig.ReadFile(t, rig.Source("docs/reference/http.md"))
	for _, known := range expected {
		if _, shown := seen.Load(known.row); !shown {
			t.Errorf("no probe shows the difference %q", known.row)
		}
		if !strings.Contains(manual, "\n| "+known.row) {
			t.Errorf("docs/reference/http.md has no row that starts with %q", known.row)
		}
	}
}

// comparison is one probe's outcome through Muster, and the one that it should have had.
type comparison struct {
	rawhttp.Probe
	sidecars  bool
	address   string
	want, got rawhttp.Outcome
}

func (c *comparison) differences() (lines []string) {
	both := maps.Clone(c.want)
	maps.Copy(both, c.got)
	show := func(o rawhttp.Outcome, key string) string {
		if value, has := o[key]; has {
			return fmt.Sprintf("%q", value)
		}
		return "absent"
	}
	for key := range both {
		got, hasGot := c.got[key]
		if want, hasWant := c.want[key]; got != want || hasGot != hasWant {
			lines = append(lines, fmt.Sprintf("  %s is %s, want %s", key, show(c.got, key), show(c.want, key)))
		}
	}
	slices.Sort(lines)
	return lines
}
