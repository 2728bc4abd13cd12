package page

import (
	"strings"
	"testing"
)

func TestHarmlessTagsAreShownWhole(t *testing.T) {
	for _, tag := range []string{
		"v2.42.7", "primary", "größe", "version=v2.42.7", "env:production", "team: search, ads", "api=v2", "chart=1.4.0-rc.1", "monitored=true",
		"org.opencontainers.image.revision=9fceb02d0ae598e95dc970b74767f19372d61af8", "image=registry.test:5000/shop/api:v3",
		"muster.host=auth.test,*.auth.test", "muster.route.login.path=/login", "muster.upstream.users=9001", "muster.allow=web,api",
		"traefik.http.routers.a.middlewares=limit@file", "traefik.http.routers.a.rule=Host(`a.test`) && PathPrefix(`/api`)",
		"traefik.http.services.a.loadbalancer.server.port=8080", "urlprefix-a.test/api", "HAPROXY_0_VHOST=a.test",
	} {
		if got := withoutSecret(tag); got != tag {
			t.Errorf("%q is shown as %q", tag, got)
		}
	}
}

func TestTagsLoseWhateverMayBeASecret(t *testing.T) {
	// What follows the bar is to be hidden.
	for _, marked := range []string{
		"DATABASE=|hunter2", "pin=|1234", "ann:|hunter2", "ann:|x@db", "Bearer |hunter2", "DB_PASSWORD:| x", "api_key=|1.2.3", "secret.name=|x",
		"db=|postgres://ann:x@db/app", "db.host=|ann:x@db", "sentry=|https://0123@sentry.test/1", "slack=|https://hooks.test/services/T0/B0/x",
		"https:|//hooks.test/x", "docs=|https://wiki.test/a?sig=x", "md5=|5f4dcc3b5aa765d61d8327deb882cf99", "name=|" + strings.Repeat("x", 300),
		"|ghp_aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF", "|3f2504e0-4f89-11d3-9a0c-0305e82c3301", "|YW5uOmh1bnRlcjI=", "|hunter2@db", "|$apr1$x$y",
		"traefik.http.middlewares.a.basicauth.users=|ann:$apr1$x", "traefik.http.middlewares.a.headers.customrequestheaders.X-Name=|x",
		"traefik.http.routers.a.rule=|Host(`a.test`) && Header(`X-Id`, `1`)", "traefik.http.middlewares.a.redirectregex.replacement=|https://a.test/x",
		"muster.basic_auth.users=|ann:{SHA}x", "muster.header.X-Name=|x", "muster.route.a.request_headers.set.host=|x", "muster.request_haeders.set.X=|x",
		"HAPROXY_0_AUTH=|ann:x", "urlprefix-/a |redirect=301,https://ann:x@a.test",
	} {
		kept, secret, _ := strings.Cut(marked, "|")
		if got := withoutSecret(kept + secret); got != kept+hidden {
			t.Errorf("%q is shown as %q", kept+secret, got)
		}
	}
}
