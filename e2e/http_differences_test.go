package e2e

import (
	"maps"
	"net/http"
	"strings"

	"github.com/muster/muster/e2e/internal/rawhttp"
)

func (c *comparison) ignore(keys ...string) {
	for _, key := range keys {
		delete(c.want, key)
		delete(c.got, key)
	}
}

// wantRefusal expects a proxy's own answer, of which only the status counts.
func (c *comparison) wantRefusal(status string) {
	c.want = rawhttp.Outcome{"client status": status}
	maps.DeleteFunc(c.got, func(key, _ string) bool { return key != "client status" && strings.HasPrefix(key, "client ") })
}

// canonical gives header names the case that Go gives them.
func canonical(outcome rawhttp.Outcome) rawhttp.Outcome {
	same := rawhttp.Outcome{}
	for key, value := range outcome {
		if words := strings.SplitN(key, " ", 3); len(words) == 3 {
			key = words[0] + " " + words[1] + " " + http.CanonicalHeaderKey(words[2])
		}
		same[key] = value
	}
	return same
}

// knownDifferences each have a row in the manual, and change a comparison to expect what that says.
var knownDifferences = []struct {
	row   string
	allow func(*comparison)
}{
	{"The case of header names", func(c *comparison) {
		if c.sidecars {
			c.want, c.got = canonical(c.want), canonical(c.got)
		}
	}},
	{"A proxy's own answers", func(c *comparison) {
		if c.want["service method"] == "" {
			c.wantRefusal(c.want["client status"])
		}
	}},
	{"`Accept-Encoding`", func(c *comparison) {
		if c.Header("Accept-Encoding") == "" {
			delete(c.want, "service header Accept-Encoding")
		}
	}},
	{"`X-Request-Id` and `X-Envoy-External-Address`", func(c *comparison) {
		if delete(c.got, "service header X-Envoy-External-Address"); c.Header("X-Request-Id") == "" {
			delete(c.got, "service header X-Request-Id")
		}
	}},
	{"`X-Forwarded-*` and `X-Real-Ip`", func(c *comparison) {
		if !c.sidecars {
			return
		}
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Server", "X-Real-Ip", "X-Forwarded-Proto"} {
			if delete(c.want, "service header "+name); c.Header(name) != "" {
				c.want["service header "+name] = c.Header(name)
			}
		}
		if c.Header("X-Forwarded-Proto") == "" && c.got["service method"] != "" {
			c.want["service header X-Forwarded-Proto"] = "http"
		}
	}},
	{"`X-Forwarded-Client-Cert`", func(c *comparison) {
		const key = "service header X-Forwarded-Client-Cert"
		if delete(c.want, key); c.sidecars && strings.HasSuffix(c.got[key], "/svc/web") && !strings.Contains(c.got[key], "admin") {
			delete(c.got, key)
		}
	}},
}
