package endtoend

import (
	"fmt"
	"testing"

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
	server := rig.Serve(tb, c.musterFlag(t.beforeCatalog(tb, c.address())), "--config", rig.WriteFile(tb, "muster.yaml", fmt.Sprintf(gatewayConfig, address)))
	server.XDSAddr = t.beforeXDS(tb, server.XDSAddr)
	envoy := server.RunEnvoy(tb, rig.Protocol(*protocol), "--gateway", "edge")
	return programs{{"Muster", server.Measured()}, {"Envoy", envoy.Measured(tb)}}
}

// Without one, Traefik generates an RSA key at each change.
const defaultCertificate = "tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}"

func startFastestTraefik(tb testing.TB, c catalog, address string, t *taps) programs {
	tb.Helper()
	provider, _ := c.traefikProvider("")
	certificates := rig.NewCertificates(tb, "gateway.test")
	file := rig.WriteFile(tb, "traefik.yaml", fmt.Sprintf(defaultCertificate, certificates.CertFile, certificates.KeyFile))
	return startTraefik(tb, c, address, t, "--providers."+provider+".watch", "--providers.providersthrottleduration=1ms", "--providers.file.filename="+file)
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
