package config

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/yamlfile"
)

func TestMistakesInResolvers(t *testing.T) {
	const both, secure = `{name: web, address: ":80"}, {name: tls, address: ":443", protocol: https, acme: le}`, `{name: tls, address: ":443", protocol: https}`
	for _, c := range []struct{ listeners, resolvers, want string }{
		{both, "{name: LE}", ""},
		{`{name: web, address: ":80", protocol: auto, acme: le}`, "{name: le}", ""},
		{secure, `{name: le, dns: {provider: exec}, certificates: [{names: ["*.a.test"]}]}`, ""},
		{both, "{name: other}", `no resolver "le"`},
		{both, "{name: le}, {name: Le}", "a name of its own"},
		{secure, "{name: le}", "port 80"},
		{both, "{name: le, http: {listeners: [wbe]}}", `listener "wbe"`},
		{both, "{name: le, dns: {delay: 5s}}", "needs a provider"},
		{both, `{name: le, domains: ["*.a.test"]}`, "write a.test"},
		{both, "{name: le, directory: http://127.0.0.1/dir}", "https URL"},
		{both, "{name: le, eab: {key_id: k}}", "both key_id and hmac_file"},
		{both, "{name: le}, {name: b, eab: {key_id: k, hmac_file: f}}", "the same eab"},
		{both, `{name: le, certificates: [{names: ["*.a.test"]}]}`, "needs DNS-01"},
		{both, "{name: le, certificates: [{names: [10.0.0.1]}]}", "is an IP"},
	} {
		var g Gateway
		err := yamlfile.Decode("muster.yaml", []byte("{name: edge, listeners: ["+c.listeners+"], acme: ["+c.resolvers+"]}"), &g)
		if err == nil {
			_, err = g.Fleet()
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.resolvers, err, c.want)
		}
	}
}
