package netaddr

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for _, test := range []struct {
		text, network, address, ip, dialable string
		local                                bool
	}{
		{" 127.0.0.1:80 ", "tcp", "127.0.0.1:80", "127.0.0.1:80", "127.0.0.1:80", true},
		{"LocalHost:80", "tcp", "LocalHost:80", "127.0.0.1:80", "LocalHost:80", true},
		{"[::1]:80", "tcp", "[::1]:80", "[::1]:80", "[::1]:80", true},
		{":80", "tcp", ":80", "0.0.0.0:80", "127.0.0.1:80", false},
		{"[::]:0", "tcp", "[::]:0", "[::]:0", "127.0.0.1:0", false},
		{"192.0.2.1:80", "tcp", "192.0.2.1:80", "192.0.2.1:80", "192.0.2.1:80", false},
		{"xds.test:80", "tcp", "xds.test:80", "", "xds.test:80", false},
		{"unix:///run/x.sock", "unix", "/run/x.sock", "", "unix:///run/x.sock", true},
	} {
		t.Run(test.text, func(t *testing.T) {
			var a Address
			if err := a.UnmarshalText([]byte(test.text)); err != nil {
				t.Fatal(err)
			}
			got := test
			got.network, got.address = a.Network()
			got.ip, got.dialable, got.local = "", a.Dialable().String(), a.IsLocal()
			if ip, ok := a.IP(); ok {
				got.ip = ip.String()
			}
			if got != test {
				t.Errorf("got %+v, want %+v", got, test)
			}
		})
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "is not an address",
		"18000":            "is not an address",
		"::1:80":           "is not an address",
		"a b:80":           "is not an address",
		"http://a.test:80": "is not an address",
		"http://a.test":    "is not an address",
		"unix://":          "is not an address",
		"a.test:http":      "is not a number",
		"a.test:65536":     "is not a number",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): got %v, want %q", text, err, want)
		}
	}
}
