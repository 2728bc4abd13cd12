package traefikv1

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

// This file has what the later versions of Traefik do as Traefik 1 did, for the parsers of both.

// How limits and sticky cookies differ from Traefik's.
var (
	ErrRateLimit    = errors.New("a request past the rate gets 429 at once, where Traefik may delay it, and each Envoy counts for itself, on each listener")
	ErrBufferedBody = fmt.Errorf("a body with no Content-Length is kept in memory, and gets 413 past %d MiB", routing.MaxBufferedBody>>20)
	ErrStickyCookie = errors.New("the cookie is always HttpOnly, and has other values than Traefik's, so each client is placed afresh once")
)

// The ways round those differences.
const (
	RateLimitFix    = `allow for that in the burst and the average; see "Rate limits" in docs/reference/gateways.md`
	BufferedBodyFix = "let clients state the length of larger bodies"
	StickyCookieFix = "switch when the service can do without its sessions"
)

// SameSite has the values of a sticky cookie's attribute of that name, by their lower case.
var SameSite = map[string]string{"lax": "Lax", "strict": "Strict", "none": "None"}

// NoClientCertificate removes the headers in which Traefik tells a service of a client's certificate.
var NoClientCertificate = []routing.Step{
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert"},
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert-Info"},
	routing.SetHeader{Name: "X-Forwarded-Tls-Client-Cert-Infos"},
}

// RedirectStatus returns the statuses of a permanent or a temporary redirect.
func RedirectStatus(permanent bool) routing.RedirectStatus {
	if permanent {
		return routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect}
	}
	return routing.RedirectStatus{Get: http.StatusFound, Other: http.StatusTemporaryRedirect}
}

// AuthServer returns the backend that forward auth asks, given the scheme and the address of its URL.
func AuthServer(name routing.Name, scheme string, at catalog.Address, skipVerify bool) dialect.Membership {
	server := dialect.Membership{Fixed: at, Independent: true}
	server.Name, server.Upstream.Protocol = name, catalog.HTTP
	switch scheme {
	case "h2c":
		server.Upstream.Protocol = catalog.HTTP2
	case "https":
		server.Upstream.TLS = routing.UpstreamTLS{Enabled: true, SkipVerify: skipVerify, ServerName: at.Host}
		if skipVerify {
			// One service's choice must not weaken another's.
			server.Name.Name += ".unverified"
		}
	}
	return server
}

var separators = regexp.MustCompile(`[^\pL\pN]+`)

// Normalize joins the runs of letters and digits with dashes.
func Normalize(name string) string { return strings.Trim(separators.ReplaceAllString(name, "-"), "-") }

// SplitList trims the items of a list, and drops the empty ones.
func SplitList(list, separator string) (items []string) {
	for item := range strings.SplitSeq(list, separator) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
