package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster/muster/cmd/muster/internal/config"
)

func TestConsulIsLentOnlyItsOwnKindOfTokenAndOnlyInPrivate(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	const uuid = "0a1b2c3d-0000-4000-8000-00000000000f"
	for _, each := range []struct {
		token  string
		consul config.Consul
		lent   bool
	}{
		{uuid, config.Consul{Address: "127.0.0.1:1"}, true},
		{uuid, config.Consul{Address: "https://consul.test"}, true},
		{uuid, config.Consul{Address: "consul.test:1"}, false},
		{uuid, config.Consul{Address: "127.0.0.1:1, https://consul.test"}, true},
		{uuid, config.Consul{Address: "https://consul.test/,consul.test:1"}, false},
		{uuid, config.Consul{Address: "http://consul.test:1", CAFile: "ca.pem"}, false},
		{uuid, config.Consul{Address: "127.0.0.1:1", TokenFile: "another"}, false},
		{"e30.e30.c2ln", config.Consul{Address: "127.0.0.1:1"}, false},
	} {
		c := &config.Config{Consul: each.consul}
		c.Envoy.XDS.TokenFile = filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(c.Envoy.XDS.TokenFile, []byte(each.token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if lent := catalogTokenFile(c) == c.Envoy.XDS.TokenFile; lent != each.lent {
			t.Errorf("%+v: lent is %t", each, lent)
		}
	}
}
