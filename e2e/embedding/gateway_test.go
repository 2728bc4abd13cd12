package embedding_test

import (
	"net/http"
	"testing"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

func TestAGatewayReadsADialectAndVerifiesAnInstance(t *testing.T) {
	t.Parallel()
	instance := rig.NewCertificates(t, "secure.test")
	source := catalogOf(t,
		service("api", rig.StartBackend(t, "api-1").Port, "urlprefix-api.test/"),
		service("secure", rig.StartTLSBackend(t, "secure-1", instance).Port,
			"muster.host=secure.test", "muster.upstream_tls=true"))
	edge, api := newEdge(t)
	secure := rig.Request{To: api.To, Host: "secure.test"}
	edge.UpstreamCA = readFile(t, instance.CAFile)
	// The fleet of the rules takes the place of the server's.
	p := start(t, source, watch.Rules{}, xds.Options{Gateways: []xds.Gateway{edge}})
	plan, err := bootstrap.New(bootstrap.Options{
		Identity: catalog.ProxyIdentity{Gateway: "edge"}, Servers: []string{p.envoys.XDSAddr}, AdminAddress: rig.Local(rig.FreePort(t)),
	})
	rig.Check(t, err)
	rig.Command{Path: rig.Program("envoy"), Args: plan.Launch.Args(rig.WriteFile(t, "envoy.json", string(plan.Bootstrap)), nil)}.Start(t)
	secure.AwaitBackends(t, "secure-1")
	api.Expect(t, http.StatusNotFound)

	edge.Dialects = []string{"fabio"}
	p.setRules(t, watch.Rules{Gateways: []xds.Gateway{edge}})
	api.AwaitBackends(t, "api-1")

	custom := rig.Request{To: api.To, Host: "api.test", Header: http.Header{"X_y": {"z"}}}
	custom.Expect(t, http.StatusOK)
	p.setRules(t, watch.Rules{Gateways: []xds.Gateway{edge}, StrictHTTP: []string{"underscores"}})
	custom.AwaitStatus(t, http.StatusBadRequest)
}

func TestARenewedCertificateIsServedAndPlansNothing(t *testing.T) {
	t.Parallel()
	first, renewed := rig.NewCertificates(t, "api.test"), rig.NewCertificates(t, "api.test")
	edge, api := newEdge(t)
	edge.Listeners[0].HTTPS = true
	serving := func(c *rig.Certificates) watch.Rules {
		edge.Certificates = []xds.GatewayCertificate{{Name: "api", Chain: readFile(t, c.CertFile), Key: readFile(t, c.KeyFile)}}
		return watch.Rules{Gateways: []xds.Gateway{edge}}
	}
	p := start(t, catalogOf(t, service("api", rig.StartBackend(t, "api-1").Port, "muster.host=api.test")), serving(first), xds.Options{})
	envoy := p.envoys.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	api.TLS = rig.Trusting(t, first)
	api.AwaitBackends(t, "api-1")

	const plans = "muster_xds_fleet_plans_total"
	before := p.metric(t, plans)
	p.setRules(t, serving(renewed))
	api.TLS = rig.Trusting(t, renewed)
	api.AwaitStatus(t, http.StatusOK)
	if after := p.metric(t, plans); before == 0 || after != before {
		t.Errorf("there were %g plans before the renewal, and %g after", before, after)
	}
	if changed := envoy.Sum(t, `listener_manager\.listener_(modified|in_place_updated)$`); changed > 0 {
		t.Errorf("the listener changed %d times", changed)
	}
}
