package rig

import (
	"slices"
	"testing"
)

// StartTraefik starts Traefik on an agent's catalog. The arguments must give it entry points on loopback.
func StartTraefik(tb testing.TB, consul *Consul, args ...string) *Process {
	tb.Helper()
	return StartTraefikWith(tb, slices.Concat([]string{"--providers.consulcatalog.endpoint.address=" + consul.Addr, "--providers.providersthrottleduration=10ms"}, args)...)
}

// StartTraefikWith leaves the provider to the arguments too.
func StartTraefikWith(tb testing.TB, args ...string) *Process {
	tb.Helper()
	p := Command{Path: Program("traefik"), Args: slices.Concat([]string{"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.nocolor"}, args)}.Start(tb)
	// A graceful stop waits for idle connections.
	tb.Cleanup(p.Kill)
	return p
}
