package embedding_test

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func edgeWith(t *testing.T, edit func(*xds.Gateway)) []xds.Gateway {
	t.Helper()
	edge, _ := newEdge(t)
	edit(&edge)
	return []xds.Gateway{edge}
}

func TestBadOptionsOfAServerAreErrors(t *testing.T) {
	t.Parallel()
	used, secure := prometheus.NewRegistry(), &tls.Config{Certificates: []tls.Certificate{{}}}
	plain, err := xds.NewServer(xds.Options{Metrics: used})
	rig.Check(t, err)
	expectError(t, plain.SetAuth(xds.Auth{}), "made without Auth")
	admitting := func(c xds.Credential) xds.Options {
		return xds.Options{Auth: &xds.Auth{Credentials: []xds.Credential{c}}}
	}
	for want, options := range map[string]xds.Options{
		"registering the server's metrics":     {Metrics: used},
		"TLS needs Certificates":               {TLS: &tls.Config{}},
		"a limit on streams is negative":       {Streams: xds.StreamLimits{MaxAge: -1}},
		"list it in watch.Rules.Gateways":      {Gateways: edgeWith(t, func(g *xds.Gateway) { g.Dialects = []string{"fabio"} })},
		"no effect without TLS":                {Auth: &xds.Auth{ClientCAs: []byte("any")}},
		"client CAs: it holds no certificate":  {TLS: secure, Auth: &xds.Auth{ClientCAs: []byte("any")}},
		"only a Consul or a Nomad source":      {Auth: &xds.Auth{Catalogs: []catalog.Source{catalogOf(t)}}},
		"credential 1: it needs either":        admitting(xds.Credential{}),
		"at least 16 ASCII characters":         admitting(xds.Credential{Token: "short"}),
		"a certificate's name needs client CA": admitting(xds.Credential{CertificateName: "web.test"}),
		"the source of its services":           admitting(xds.Credential{Token: strings.Repeat("t", 16), Services: []string{"web"}}),
	} {
		_, err := xds.NewServer(options)
		expectError(t, err, want)
	}
}

func TestBadRulesAreErrors(t *testing.T) {
	t.Parallel()
	one, other := rig.NewCertificates(t), rig.NewCertificates(t)
	serving := func(name, keyFile string) watch.Rules {
		certificate := xds.GatewayCertificate{Name: name, Chain: readFile(t, one.CertFile), Key: readFile(t, keyFile)}
		return watch.Rules{Gateways: edgeWith(t, func(g *xds.Gateway) { g.Certificates = []xds.GatewayCertificate{certificate} })}
	}
	for want, rules := range map[string]watch.Rules{
		`"nginx" is not a dialect`:              {Gateways: edgeWith(t, func(g *xds.Gateway) { g.Dialects = []string{"nginx"} })},
		"UpstreamCA is not in PEM form":         {Gateways: edgeWith(t, func(g *xds.Gateway) { g.UpstreamCA = []byte("any") })},
		"certificate 1 needs a name":            serving("", one.KeyFile),
		"is not that of the first certificate":  serving("api", other.KeyFile),
		"neither allow nor deny":                {DefaultPolicy: "maybe"},
		"has no effect in a plaintext mesh":     {DefaultPolicy: "deny", PlaintextMesh: true},
		"is not a kind of request to refuse":    {StrictHTTP: []string{"all"}},
		"h2c cannot be passed on as an upgrade": {HTTPUpgrades: []string{"h2c"}},
	} {
		_, err := watch.New(watch.Options{Sources: []catalog.Source{catalogOf(t)}, Rules: rules})
		expectError(t, err, want)
	}
	_, err := watch.New(watch.Options{Sources: []catalog.Source{nil}})
	expectError(t, err, "a source is nil")
	_, err = watch.OpenCA(t.TempDir())
	expectError(t, err, "roots.pem")
	own := newAuthority(t)
	_, err = watch.NewCA("own.test", nil, own.issue)
	expectError(t, err, "needs a root")
	_, err = watch.NewCA("Own Test", []*x509.Certificate{own.root}, own.issue)
	expectError(t, err, "is not a trust domain")
}
