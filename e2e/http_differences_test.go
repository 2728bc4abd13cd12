package e2e

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/http2/hpack"

	"github.com/muster/muster/e2e/internal/rawhttp"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/model/routing"
)

// knownDifference has a row in the manual, and changes a comparison to expect what that says.
type knownDifference struct {
	row   string
	allow func(*comparison)
}

// differencesOfEnvoy are those that only earlier versions of Envoy have.
func differencesOfEnvoy(minor int) (differences []knownDifference) {
	if minor < 38 {
		differences = append(differences, knownDifference{"One header over HTTP/2", func(c *comparison) {
			tooLong := func(field string) bool { return hpack.HuffmanEncodeLength(field) > 64<<10 }
			if c.Version == "2" && (tooLong(c.Target) || slices.ContainsFunc(c.Headers, tooLong)) {
				c.wantRefusal("none")
			}
		}})
	}
	if minor < 40 {
		differences = append(differences, knownDifference{"An upgrade other than WebSocket, before Envoy 1.40", func(c *comparison) {
			const key = "service header Connection"
			if kind := c.got["service header Upgrade"]; kind != "" && !strings.EqualFold(kind, "websocket") {
				// Each proxy on the way adds it.
				c.want[key] += map[bool]string{false: ",close", true: ",close,close"}[c.sidecars]
			}
		}})
	}
	return differences
}

var knownDifferences = []knownDifference{
	// What is refused.
	{"A malformed escape", func(c *comparison) {
		if _, err := url.ParseRequestURI(c.Target); err != nil && strings.Contains(c.Target, "%") && c.got["service target"] == c.Target {
			clear(c.want)
			clear(c.got)
		}
	}},
	{"A proxy's own answers", func(c *comparison) {
		if len(c.want) > 0 && c.want["service method"] == "" {
			c.wantRefusal(c.want["client status"])
		}
	}},
	{"Both `Content-Length` and `Transfer-Encoding`", func(c *comparison) {
		if c.Streamed && c.Header("Content-Length") != "" {
			c.wantRefusal("400")
		}
	}},
	{"`CONNECT`", func(c *comparison) {
		if c.Method == http.MethodConnect {
			c.wantRefusal("404")
		}
	}},
	{"More than 2,000 headers", func(c *comparison) {
		if len(c.Headers) > 2000 {
			c.wantRefusal(map[bool]string{false: "431", true: "none"}[c.Version == "2"])
		}
	}},
	{"`%00` in a path", func(c *comparison) {
		if path, _, _ := strings.Cut(c.Target, "?"); strings.Contains(path, "%00") {
			c.wantRefusal("400")
		}
	}},
	{"Bytes above 127 in a target", func(c *comparison) {
		// Sidecars speak HTTP/1.1 to each other.
		if strings.ContainsFunc(c.Target, func(r rune) bool { return r > unicode.MaxASCII }) && (c.Version != "2" || c.sidecars) {
			c.wantRefusal("400")
		}
	}},
	{"A hidden dot segment", func(c *comparison) {
		switch path, _, _ := strings.Cut(c.want["service target"], "?"); {
		case !hiddenDotSegment.MatchString(path):
		case c.Target == "/a/..;/b" && c.got["service target"] == "/b":
			c.ignore("service target")
		case !c.sidecars:
			c.wantRefusal("403")
		}
	}},

	// The target and the host.
	{"A backslash", func(c *comparison) {
		if strings.Contains(c.Target, `\`) {
			c.edit("service target", strings.NewReplacer("%5C", "/").Replace)
		}
	}},
	{"What Traefik rewrites in a target", func(c *comparison) {
		c.edit("service target", func(target string) string {
			path, query, _ := strings.Cut(target, "?")
			if c.sidecars {
				path = regexp.MustCompile(`//+`).ReplaceAllString(path, "/")
			}
			// Go leaves out the slash that a last dot segment stands for.
			if regexp.MustCompile(`^[^?]*/\.\.?(\?|$)`).MatchString(c.Target) {
				path = strings.TrimSuffix(path, "/")
			}
			return regexp.MustCompile(`%..`).ReplaceAllStringFunc(path, strings.ToUpper) + "?" + strings.ReplaceAll(query, ";", "&")
		})
	}},
	{"A dot at the end of the host", func(c *comparison) {
		if host, dotted := strings.CutSuffix(c.Host, "."); dotted && !c.sidecars {
			c.want["service header Host"], c.want["service header X-Forwarded-Host"] = host, host
		}
	}},

	// Headers.
	{"The case of header names", func(c *comparison) {
		recase := func(outcome rawhttp.Outcome) rawhttp.Outcome {
			same := rawhttp.Outcome{}
			for key, value := range outcome {
				if words := strings.SplitN(key, " ", 3); len(words) == 3 && (c.sidecars || words[1] == "trailer" || !plainName.MatchString(words[2])) {
					key = words[0] + " " + words[1] + " " + http.CanonicalHeaderKey(words[2])
				}
				same[key] = value
			}
			return same
		}
		c.want, c.got = recase(c.want), recase(c.got)
	}},
	{"HTTP/1.0 with no `Host`", func(c *comparison) {
		if c.Version == "1.0" && c.Host == rawhttp.NoHost {
			c.want["service header Host"], c.want["service header X-Forwarded-Host"] = c.address, c.address
			c.want["service header X-Forwarded-Port"] = strconv.Itoa(rig.Port(c.address))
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
	{"A client's `X-Envoy-*` headers", func(c *comparison) {
		maps.DeleteFunc(c.want, func(key, _ string) bool { return strings.HasPrefix(key, "service header X-Envoy-") })
	}},
	{"`X-Forwarded-Proto` of a WebSocket", func(c *comparison) {
		if c.want["service header X-Forwarded-Proto"] == "ws" {
			c.want["service header X-Forwarded-Proto"] = "http"
		}
	}},
	{"Headers for a proxy, on sidecars", func(c *comparison) {
		if !c.sidecars || c.got["service method"] == "" {
			return
		}
		for name := range strings.FieldsSeq("X-Forwarded-For X-Forwarded-Host X-Forwarded-Port X-Forwarded-Prefix X-Forwarded-Server X-Real-Ip X_forwarded_for Proxy-Authorization") {
			if delete(c.want, "service header "+name); c.Header(name) != "" {
				c.want["service header "+name] = c.Header(name)
			}
		}
		if scheme := c.Header("X-Forwarded-Proto"); scheme != "" {
			c.want["service header X-Forwarded-Proto"] = scheme
		}
	}},
	{"`X-Forwarded-Client-Cert`", func(c *comparison) {
		const key = "service header X-Forwarded-Client-Cert"
		if delete(c.want, key); c.sidecars && c.got[key] != "" && !strings.Contains(c.got[key], "admin") {
			delete(c.got, key)
		}
	}},
	{"A `Referer` that is no URL", func(c *comparison) {
		if strings.ContainsAny(c.Header("Referer"), " #") {
			delete(c.want, "service header Referer")
		}
	}},
	{"Repeated list headers", func(c *comparison) {
		for _, key := range []string{"service header Accept", "client header Vary"} {
			c.edit(key, strings.NewReplacer("\n", ",").Replace)
		}
	}},

	// The exchange.
	{"An upgrade of another kind", func(c *comparison) {
		if c.want["service header Upgrade"] == "" || c.got["service header Upgrade"] != "" || passedUpgrades.MatchString(c.Header("Upgrade")) {
			return
		}
		for _, key := range []string{"service header Upgrade", "service header Connection", "client header Upgrade", "client header Connection", "client tunnel"} {
			delete(c.want, key)
		}
		if c.want["client status"] == "101" {
			maps.Copy(c.want, rawhttp.Outcome{"client status": "200", "service body": "", "client body": "", "client header Content-Length": "0", "client header Content-Type": "text/plain"})
			c.ignore("client header Date")
		}
	}},
	{"Framing headers", func(c *comparison) {
		c.ignore("client header Connection")
		c.edit("service header Connection", func(value string) string { return strings.TrimPrefix(value, "keep-alive, ") })
		if c.got["service header Content-Length"] == "0" && c.want["service header Content-Length"] == "" {
			c.ignore("service header Content-Length")
		}
		if c.Method == http.MethodHead {
			c.ignore("client header Transfer-Encoding")
		}
		switch c.want["client status"] {
		case "101":
			c.ignore("client header Date", "client header Content-Length")
		case "304":
			c.ignore("client header Content-Type")
		}
	}},
	{"`Expect` over HTTP/2", func(c *comparison) {
		if c.Version == "2" && c.Header("Expect") != "" && c.want["service method"] != "" {
			if c.want["service header Expect"] = c.Header("Expect"); c.Answer.Early {
				delete(c.want, "client informational")
			}
		}
	}},
	{"A second 1xx answer", func(c *comparison) {
		if first, _, several := strings.Cut(c.want["client informational"], "\n"); several {
			c.want["client informational"] = first
		}
	}},
	{"A request's trailers", func(c *comparison) {
		if c.Trailers != nil && c.want["service method"] != "" {
			c.want["service trailer X-Checksum"] = "1"
		}
	}},
}

var (
	hiddenDotSegment = regexp.MustCompile(routing.HiddenDotSegment().Value)
	plainName        = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	passedUpgrades   = regexp.MustCompile(`^(?i:websocket|spdy/3\.1|derp|tailscale-control-protocol|tcp)$`)
)

func (c *comparison) ignore(keys ...string) {
	for _, key := range keys {
		delete(c.want, key)
		delete(c.got, key)
	}
}

// edit changes a value on both sides, where it is there.
func (c *comparison) edit(key string, change func(string) string) {
	for _, outcome := range []rawhttp.Outcome{c.want, c.got} {
		if value, has := outcome[key]; has {
			outcome[key] = change(value)
		}
	}
}

// wantRefusal expects a proxy's own answer, of which only the status counts.
func (c *comparison) wantRefusal(status string) {
	c.want = rawhttp.Outcome{"client status": status}
	maps.DeleteFunc(c.got, func(key, _ string) bool { return key != "client status" && strings.HasPrefix(key, "client ") })
}
