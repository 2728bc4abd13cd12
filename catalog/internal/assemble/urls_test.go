package assemble

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/model/routing"
)

func TestATagsURLPassesTheAddressPolicy(t *testing.T) {
	resolve := func(string) dns.Answer {
		return dns.Answer{IPs: []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("192.0.2.7")}}
	}
	for text, want := range map[string]string{
		"http://192.0.2.1": "[192.0.2.1:80]", "https://[2001:db8::1]/a": "[[2001:db8::1]:443]", "http://both.test:81": "[192.0.2.7:81]", "http://127.0.0.1": "[]",
	} {
		url, err := routing.ParseURL(text)
		if err != nil {
			t.Fatal(err)
		}
		input := Input{Service: &catalog.Service{}, Resolve: resolve}
		a, to := newDraft(input, Rules{}).read(input), url.Destination(false)
		a.result.Routes = []routing.Route{{Steps: []routing.Step{routing.Mirror{To: to}}}}
		a.addURLs()
		if got := fmt.Sprint(a.result.Backends[0].Endpoints[0].Dial); got != want || to.Servers != "" {
			t.Errorf("%s is dialled at %s and %q, want %s alone", text, got, to.Servers, want)
		}
	}
}
