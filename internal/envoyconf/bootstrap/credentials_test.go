package bootstrap_test

import (
	"strings"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

func gatewayWith(servers string, tls bootstrap.TLS, token string) bootstrap.Options {
	return bootstrap.Options{Identity: catalog.ProxyIdentity{Gateway: "edge"}, Servers: strings.Fields(servers), TLS: tls, Token: token}
}

func TestTheServersNameIsAlwaysVerified(t *testing.T) {
	for _, c := range []struct{ servers, name, want string }{
		{"a.test:1 a.test:2", "", "SNI a.test, DNS a.test"},
		{"a.test:1 [2001:db8:0::1]:1", "", "SNI , IP_ADDRESS 2001:db8::1, DNS a.test"},
		{"192.0.2.1:1 b.test:1", "muster.test", "SNI muster.test, DNS muster.test"},
	} {
		config := mustConfig(t, gatewayWith(c.servers, bootstrap.TLS{CAFile: "ca.pem", ServerName: c.name}, ""))
		context := &tlsv3.UpstreamTlsContext{}
		if err := config.GetStaticResources().GetClusters()[0].GetTransportSocket().GetTypedConfig().UnmarshalTo(context); err != nil {
			t.Fatal(err)
		}
		parts := []string{"SNI " + context.GetSni()}
		for _, name := range context.GetCommonTlsContext().GetValidationContext().GetMatchTypedSubjectAltNames() {
			parts = append(parts, name.GetSanType().String()+" "+name.GetMatcher().GetExact())
		}
		if got := strings.Join(parts, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.servers, got, c.want)
		}
	}
}

func TestRefusedCredentials(t *testing.T) {
	none, withCertificate := bootstrap.TLS{}, bootstrap.TLS{CAFile: "ca.pem", CertFile: "a.pem", KeyFile: "a.key"}
	for want, options := range map[string]bootstrap.Options{
		"in plain text":     gatewayWith("127.0.0.1:1 192.0.2.1:1", none, "s3cret"),
		"format string":     gatewayWith("127.0.0.1:1", none, "s3cret%"),
		"one word":          gatewayWith("127.0.0.1:1", none, "s3cret\n"),
		"the token expires": gatewayWith("127.0.0.1:1", none, "e30.eyJleHAiOjF9.s3cret"),
		"TLS needs the CA":  gatewayWith("a.test:1", bootstrap.TLS{ServerName: "a.test"}, ""),
		"both its files":    gatewayWith("a.test:1", bootstrap.TLS{CAFile: "ca.pem", CertFile: "a.pem"}, ""),
		"which has no TLS":  gatewayWith("unix://a", withCertificate, ""),
		"cannot mix TLS":    gatewayWith("unix://a 192.0.2.1:1", withCertificate, ""),
	} {
		if _, err := bootstrap.New(options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
