package netaddr

import (
	"cmp"
	"net/url"
	"strings"
)

// ParseURL reads the address of an HTTP server: a URL, or a host and a port, which then get the given scheme.
func ParseURL(text, scheme string) (_ *url.URL, ok bool) {
	if !strings.Contains(text, "://") {
		text = scheme + "://" + text
	}
	u, err := url.Parse(text)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

// URLPort returns the port of an HTTP or HTTPS URL, or else that of its scheme.
func URLPort(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
