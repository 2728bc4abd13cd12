package traefik

import (
	"reflect"
	"testing"

	"github.com/muster/muster/internal/model/routing"
)

func TestACME(t *testing.T) {
	const tls = "http.routers.r.tls"
	for name, c := range map[string]struct {
		tags     []string
		want     routing.ACME
		warnings int
	}{
		"no tls":      {nil, routing.ACME{}, 0},
		"no resolver": {[]string{tls + ".domains[0].main=a.test"}, routing.ACME{Off: true}, 0},
		"a resolver":  {[]string{tls + ".certResolver=le"}, routing.ACME{Resolver: "le"}, 0},
		"domains": {
			[]string{tls + ".certresolver=le", tls + ".domains[0].main=B.test.", tls + ".domains[0].sans=*.b.test, b.test", tls + ".domains[1].sans[0]=c.test"},
			routing.ACME{Resolver: "le", Certificates: [][]string{{"*.b.test", "b.test"}, {"c.test"}}}, 0,
		},
		"bad names": {
			[]string{tls + ".certresolver=le", tls + ".domains[0].main=a.test", tls + ".domains[0].sans=*,https://b.test"},
			routing.ACME{Resolver: "le", Certificates: [][]string{{"a.test"}}}, 2,
		},
	} {
		reading := read(t, exposing, tagged(append(c.tags, "http.routers.r.rule=Host('a.test')")...))
		if route := reading.Routes[0]; !reflect.DeepEqual(route.ACME, c.want) || isRefused(route.Steps) || len(reading.Mistakes) != c.warnings {
			t.Errorf("%s: got %+v, with the steps %v and the problems %v", name, route.ACME, route.Steps, reading.Mistakes)
		}
	}
}
