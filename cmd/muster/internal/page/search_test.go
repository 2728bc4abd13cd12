package page

import (
	"slices"
	"testing"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds"
)

type fields []string

func (f fields) words() []string { return f }

func TestExactMatchesComeFirst(t *testing.T) {
	rows := []fields{{"a", "node10"}, {"b", "other"}, {"c", "node1.dc1"}, {"d", "NODE1"}, {"node1"}, {"e", "node10 node1"}}
	got := lists.Map(search(rows, " Node1 "), func(f fields) string { return f[0] })
	if want := []string{"node1", "d", "c", "e", "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAProxyThatNeedsARestartIsFoundByThatWord(t *testing.T) {
	p := (&fixture{status: admin.Status{Proxies: []admin.Proxy{
		{ProxyStatus: xds.ProxyStatus{ID: "outdated", State: "synced"}, NeedsRestart: true},
		{ProxyStatus: xds.ProxyStatus{ID: "crossing", State: "synced", Kind: "mesh-gateway"}},
	}}}).page()
	expect(t, p, "?view=proxies&q=restart", "outdated", "!crossing")
	expect(t, p, "?view=proxies&q=mesh+gateway", "crossing<small>mesh gateway", "!outdated")
}

func TestTagsLoseTheirSecrets(t *testing.T) {
	for tag, want := range map[string]string{
		"v2.42.7":               "v2.42.7",
		"version=v2.42.7":       "version=v2.42.7",
		"muster.host=auth.test": "muster.host=auth.test",
		"traefik.http.routers.a.middlewares=limit@file":                  "traefik.http.routers.a.middlewares=limit@file",
		"traefik.http.middlewares.a.basicauth.users=ann:$apr1$x":         "traefik.http.middlewares.a.basicauth.users=…",
		"traefik.http.middlewares.a.headers.customrequestheaders.X-Id=1": "traefik.http.middlewares.a.headers.customrequestheaders.X-Id=…",
		"traefik.http.routers.a.rule=Header(`X-Id`, `1`)":                "traefik.http.routers.a.rule=…",
		"muster.basic_auth.users=ann:{SHA}x":                             "muster.basic_auth.users=…",
		"HAPROXY_0_AUTH=ann:x":                                           "HAPROXY_0_AUTH=…",
		"DB_PASSWORD: x":                                                 "DB_PASSWORD:…",
		"db=postgres://ann:x@db/app":                                     "db=…",
		"ann:x@db":                                                       "ann:…",
		"docs=https://wiki.test/a?sig=x":                                 "docs=…",
	} {
		if got := withoutSecret(tag); got != want {
			t.Errorf("%q is shown as %q, want %q", tag, got, want)
		}
	}
}
