package config

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/yamlfile"
)

func TestAMistakenEgressIsRefused(t *testing.T) {
	for egress, want := range map[string]string{
		`{name: pay, url: "https://pay.test", allow: [web, "shop/*"]}`:                     "",
		`{name: pay, url: "TLS://[2001:db8::1]:6380/", allow: [web], server_name: p.test}`: "",
		`{url: "https://pay.test", allow: [web]}`:                                          "needs a name",
		`{name: pay, allow: [web]}`:                                                        "needs a url",
		`{name: pay, url: "https://pay.test"}`:                                             "needs allow",
		`{name: pay, url: "https://pay.test", allow: ["web,api"]}`:                         "want a list",
		`{name: pay, url: "https://pay.test", allow: ["*/web"]}`:                           "want a list",
		`{name: pay, url: "pay.test:443", allow: [web]}`:                                   "want https://HOST",
		`{name: pay, url: "https://pay.test/v1", allow: [web]}`:                            "cannot have a path",
		`{name: pay, url: "https://u:p@pay.test", allow: [web]}`:                           "password",
		`{name: pay, url: "tls://pay.test", allow: [web]}`:                                 "needs a port",
		`{name: pay, url: "tls://pay.test:1", allow: [web], protocol: grpc}`:               "contradicts",
		`{name: pay, url: "http://pay.test", allow: [web], ca_file: ca.pem}`:               "need the scheme https",
		`{name: a, url: "tcp://a.test:1", allow: [web]}, {name: a}`:                        "defined twice",
	} {
		var keys Sidecars
		err := yamlfile.Decode("muster.yaml", []byte("egress: ["+egress+"]"), &keys)
		if err == nil {
			_, err = keys.Settings()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", egress, err, want)
		}
	}
}
