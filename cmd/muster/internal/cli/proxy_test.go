package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/cmd/muster/internal/config"
)

func TestConsulIsLentOnlyItsOwnKindOfTokenAndOnlyInPrivate(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	const uuid = "0a1b2c3d-0000-4000-8000-00000000000f"
	for _, each := range []struct {
		token  string
		consul consul.Options
		lent   bool
	}{
		{uuid, consul.Options{Address: "127.0.0.1:1"}, true},
		{uuid, consul.Options{Address: "https://consul.test"}, true},
		{uuid, consul.Options{Address: "consul.test:1"}, false},
		{uuid, consul.Options{Address: "127.0.0.1:1, https://consul.test"}, true},
		{uuid, consul.Options{Address: "https://consul.test/,consul.test:1"}, false},
		{uuid, consul.Options{Address: "http://consul.test:1", CAFile: "ca.pem"}, false},
		{uuid, consul.Options{Address: "127.0.0.1:1", TokenFile: "another"}, false},
		{"e30.e30.c2ln", consul.Options{Address: "127.0.0.1:1"}, false},
	} {
		c := config.Default()
		c.Consul.Options = each.consul
		c.Envoy.XDS.TokenFile = filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(c.Envoy.XDS.TokenFile, []byte(each.token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if lent := catalogTokenFile(c) == c.Envoy.XDS.TokenFile; lent != each.lent {
			t.Errorf("%+v: lent is %t", each, lent)
		}
	}
}
