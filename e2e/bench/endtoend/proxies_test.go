package endtoend

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/e2e/internal/rig"
)

// contender is a way to turn a catalog's tags into a gateway.
type contender struct {
	name string
	// start listens at the address, and returns the processes to measure. The taps may be nil.
	start func(tb testing.TB, c catalog, address string, t *taps) programs
	// polls says that it looks at the catalog only once in each pollInterval.
	polls bool
}

var (
	muster         = contender{name: "Muster and Envoy", start: startMuster}
	fastestTraefik = contender{name: "Traefik, fastest", start: startFastestTraefik}
	defaultTraefik = contender{name: "Traefik, defaults", start: startDefaultTraefik, polls: true}
)

const gatewayConfig = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    listeners: [{name: web, address: %q}]
`

func startMuster(tb testing.TB, c catalog, address string, t *taps) programs {
	tb.Helper()
	config := rig.WriteFile(tb, "muster.yaml", fmt.Sprintf(gatewayConfig, address))
	server := rig.Serve(tb, c.musterFlag(t.beforeCatalog(tb, c.address())), "--config", config, "--pprof")
	server.XDSAddr = t.beforeXDS(tb, server.XDSAddr)
	envoy := server.RunEnvoy(tb, rig.Protocol(*protocol), "--gateway", "edge")
	if *profile != "" && t == nil {
		saveProfile(tb, server)
	}
	return programs{{"Muster", server.Measured()}, {"Envoy", envoy.Measured(tb)}}
}

// saveProfile returns at once, and keeps the server from stopping until the window is over.
func saveProfile(tb testing.TB, server *rig.Server) {
	tb.Helper()
	var fetching errgroup.Group
	fetching.Go(func() error {
		answer, err := rig.Request{To: server.AdminAddr, Path: fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", window.Seconds())}.Try()
		if err != nil || answer.Status != http.StatusOK {
			return errors.Join(err, fmt.Errorf("asking for a profile gives %d %s", answer.Status, answer.Body))
		}
		return os.WriteFile(*profile, []byte(answer.Body), 0o600)
	})
	tb.Cleanup(func() { rig.Check(tb, fetching.Wait()) })
}

// Without one, Traefik generates an RSA key at each change.
const defaultCertificate = "tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}"

func startFastestTraefik(tb testing.TB, c catalog, address string, t *taps) programs {
	tb.Helper()
	provider, _ := c.traefikProvider("")
	certificates := rig.NewCertificates(tb, "gateway.test")
	file := rig.WriteFile(tb, "traefik.yaml", fmt.Sprintf(defaultCertificate, certificates.CertFile, certificates.KeyFile))
	args := []string{"--providers." + provider + ".watch", "--providers.providersthrottleduration=1ms", "--providers.file.filename=" + file}
	if provider == "nomad" {
		// With no throttle at all, it reads everything once for each event.
		args = append(args, "--providers.nomad.throttleduration=1ms")
	}
	return startTraefik(tb, c, address, t, args...)
}

func startDefaultTraefik(tb testing.TB, c catalog, address string, t *taps) programs {
	tb.Helper()
	return startTraefik(tb, c, address, t)
}

func startTraefik(tb testing.TB, c catalog, address string, t *taps, args ...string) programs {
	tb.Helper()
	provider, endpoint := c.traefikProvider(t.beforeCatalog(tb, c.address()))
	p := rig.StartTraefikWith(tb, append(args, "--entrypoints.web.address="+address, "--providers."+provider+".endpoint.address="+endpoint)...)
	return programs{{"Traefik", p.Measured()}}
}
