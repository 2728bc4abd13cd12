package e2e

import (
	"fmt"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const hungCheckCatalog = `
services:
  - name: shop
    tags: [muster.host=shop.test, muster.protocol=http]
    instances: [{id: shop-1, address: 127.0.0.1, port: %[1]d}]
  - name: native
    tags: [muster.host=native.test, "muster.check.path=/slow?for=1h", muster.check.timeout=1h]
    instances: [{id: native-1, address: 127.0.0.1, port: %[2]d}]
  - name: dialect
    tags:
      - traefik.enable=true
      - traefik.http.services.dialect.loadbalancer.healthcheck.path=/slow?for=1h
      - traefik.http.services.dialect.loadbalancer.healthcheck.timeout=1h
    instances: [{id: dialect-1, address: 127.0.0.1, port: %[2]d}]
  - name: web
    tags: [muster.upstream.shop=%[3]d, muster.upstream.native=%[4]d]
    instances: [{id: web-1, address: 127.0.0.1, port: %[1]d}]
`

func TestAHungCheckKeepsNoProxyFromStarting(t *testing.T) {
	t.Parallel()
	gateway, upstream := newEdge(t), rig.FreePort(t)
	catalog := fmt.Sprintf(hungCheckCatalog, rig.StartBackend(t, "shop").Port, rig.StartBackend(t, "hung").Port, upstream, rig.FreePort(t))
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag(), "--dialect", "traefik")
	server.StartEnvoy(t, rig.Delta, "--gateway", "edge")
	server.StartEnvoy(t, rig.StateOfTheWorld, "--proxy-id", "web-1")

	for _, proxy := range server.AwaitSynced(t, 2) {
		if proxy.Versions.Listeners == "" {
			t.Errorf("%s is shown as synced, and has no listeners", proxy.ID)
		}
	}
	gateway.request("shop.test", "/").AwaitBackends(t, "shop")
	local(upstream).AwaitBackends(t, "shop")
	server.AwaitProblem(t, "service native", "the limit is 5s")
	server.AwaitProblem(t, "service dialect", "the limit is 5s")
}
