package traefik

import (
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
)

func TestEachSourceHasItsOwnSettings(t *testing.T) {
	f := &fleet.Fleet{Tags: fleet.Tags{ExposeByDefault: true, Traefik: fleet.TraefikOptions{Sources: []fleet.TraefikSource{
		{Name: "consul", ExposeByDefault: new(false), Prefix: "edge"},
		{Name: "nomad", Constraints: []string{"Tag(`public`)"}},
	}}}}
	parser, err := NewBySource(f)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		source, tag string
		routes      int
	}{
		{"file", "", 1}, {"consul", "", 0}, {"consul", "traefik.enable=true", 0}, {"consul", "edge.enable=true", 1},
		{"nomad", "", 0}, {"nomad", "public", 1},
	} {
		subject := dialect.Subject{Source: c.source, Service: catalog.ServiceName{Name: "shop"}, Tags: strings.Fields(c.tag)}
		if got := len(parser.Read(subject).Routes); got != c.routes {
			t.Errorf("a service of %s with the tag %q has %d routes, want %d", c.source, c.tag, got, c.routes)
		}
	}

	for _, bad := range []fleet.TraefikSource{{Name: "docker", Constraints: []string{"Tag("}}, {Name: "consulcatalog"}} {
		f.Tags.Traefik.Sources[1] = bad
		if _, err := NewBySource(f); err == nil || !strings.Contains(err.Error(), bad.Name) {
			t.Errorf("%+v gives %v, want an error that names the source", bad, err)
		}
	}
}
