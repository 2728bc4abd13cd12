package inspect

import (
	"net/netip"
	"testing"
)

func TestScrapeAddress(t *testing.T) {
	for _, c := range []struct{ claimed, peer, want string }{
		{"0.0.0.0:9102", "10.0.0.7:41000", "10.0.0.7:9102"},
		{"[::]:9102", "[2001:db8::7]:41000", "[2001:db8::7]:9102"},
		{"10.1.0.7:29102", "10.0.0.7:41000", "10.1.0.7:29102"},
		{"0.0.0.0:9102", "@", "127.0.0.1:9102"},
		{"127.0.0.1:9102", "127.0.0.1:41000", "127.0.0.1:9102"},
		{"127.0.0.1:9102", "10.0.0.7:41000", ""},
		{"[::ffff:127.0.0.1]:9102", "10.0.0.7:41000", ""},
		{"169.254.0.1:80", "10.0.0.7:41000", ""},
		{"10.1.0.7:0", "10.0.0.7:41000", ""},
		{"", "10.0.0.7:41000", ""},
	} {
		claimed, _ := netip.ParseAddrPort(c.claimed)
		if got, ok := scrapeAddress(claimed, c.peer); ok != (c.want != "") || ok && got.String() != c.want {
			t.Errorf("%q from %s is scraped at %s (%t), want %q", c.claimed, c.peer, got, ok, c.want)
		}
	}
}
