package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

func (f *frontend) redirect() {
	status := RedirectStatus(f.flag(labelRedirectPermanent, false))
	l := f.first(labelRedirectTo, labelRedirectRegex, labelRedirectReplacement)
	regex, replacement := f.text(labelRedirectRegex), f.text(labelRedirectReplacement)
	switch {
	case l.value == "":
	case l.name == labelRedirectTo:
		f.redirectToListener(l, status)
	case regex == "" || replacement == "":
		f.ignore(l, errors.New("a redirect needs both a regex and a replacement"))
	case strings.Contains(replacement, "{{"):
		f.refuse(f.labels[labelRedirectReplacement], errors.New("templates are not supported"), "use the groups of the regex, such as $1")
	default:
		// The redirect may be all that keeps some requests from the service.
		f.guard(l, routing.RedirectRegex{Regex: regex, Replacement: replacement, Status: status}, nil)
	}
}

func (f *frontend) redirectToListener(l label, status routing.RedirectStatus) {
	i := slices.IndexFunc(f.listeners, func(listener fleet.Listener) bool { return listener.Name == l.value && listener.ReadsHTTP() })
	if i < 0 {
		// The redirect may be all that keeps the service from being reached in plain text.
		f.refuse(l, fmt.Errorf("the gateway has no HTTP or HTTPS listener named %.80q", l.value), "give one of its listeners that name")
		return
	}
	target, own := f.listeners[i], SplitList(f.text(labelEntryPoints), ",")
	f.add(l, routing.RedirectScheme{Scheme: string(target.Protocol), Port: target.Address.Port(), Status: status})
	for _, other := range f.listeners {
		serves := slices.Contains(own, other.Name) || len(own) == 0 && other.Routes == fleet.AllRoutes
		if serves && other.Name != target.Name && other.Protocol == target.Protocol {
			f.report(l, fmt.Errorf("requests to listener %q are not redirected, since it speaks %s too", other.Name, other.Protocol), "use frontend.redirect.regex")
		}
	}
}

func (f *frontend) sslRedirect() {
	host := f.labels[labelSSLHost]
	step := routing.RedirectScheme{Scheme: "https", Host: host.value, ForceHost: f.guardFlag(labelSSLForceHost) && host.value != ""}
	switch {
	case f.guardFlag(labelSSLTemporary):
		step.Status = routing.RedirectStatus{Get: http.StatusTemporaryRedirect, Other: http.StatusTemporaryRedirect}
	case f.guardFlag(labelSSLRedirect) || step.ForceHost:
		step.Status = routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusMovedPermanently}
	default:
		return
	}
	f.guard(host, step, nil)
}

// maxHeaders limits one label's list, so that a route stays within [routing.MaxSteps].
const maxHeaders = 48

type header struct{ name, value string }

// headerList reads Name:value||Name:value.
func (f *frontend) headerList(l label) (headers []header) {
	pairs := SplitList(l.value, "||")
	if len(pairs) > maxHeaders {
		f.refuse(l, fmt.Errorf("it has more than %d headers", maxHeaders), "list fewer")
		return nil
	}
	for i, pair := range pairs {
		name, value, found := strings.Cut(pair, ":")
		if !found {
			f.ignore(l, fmt.Errorf("entry %d is not NAME:VALUE", i+1))
			continue
		}
		headers = append(headers, header{strings.TrimSpace(name), strings.TrimSpace(value)})
	}
	return headers
}

func (f *frontend) headers() {
	l := f.labels[labelRequestHeaders]
	// The service may trust one of these, and would get the client's own in its place.
	for _, h := range f.headerList(l) {
		if !strings.EqualFold(h.name, "host") {
			f.guard(l, routing.SetHeader{Name: h.name, Value: routing.Text(h.value)}, nil)
		} else if h.value != "" {
			f.guard(l, routing.RewriteHost{Host: h.value}, nil)
		}
	}
	l = f.labels[labelResponseHeaders]
	for _, h := range f.headerList(l) {
		f.add(l, routing.SetHeader{OnResponse: true, Name: h.name, Value: routing.Text(h.value)})
	}
	f.securityHeaders()
}

func (f *frontend) securityHeaders() {
	when := func(name, value string) string {
		if f.flag(name, false) {
			return value
		}
		return ""
	}
	var sts string
	if seconds := f.number(labelSTSSeconds, 0, math.MaxInt64); seconds > 0 {
		sts = fmt.Sprintf("max-age=%d%s%s", seconds, when(labelSTSSubdomains, "; includeSubDomains"), when(labelSTSPreload, "; preload"))
	}
	for _, h := range []struct{ label, name, value string }{
		{labelSTSSeconds, "Strict-Transport-Security", sts},
		{labelFrameOptions, "X-Frame-Options", cmp.Or(f.text(labelFrameOptions), when(labelFrameDeny, "DENY"))},
		{labelNoSniff, "X-Content-Type-Options", when(labelNoSniff, "nosniff")},
		{labelXSSValue, "X-XSS-Protection", cmp.Or(f.text(labelXSSValue), when(labelXSSFilter, "1; mode=block"))},
		{labelCSP, "Content-Security-Policy", f.text(labelCSP)},
		{labelPublicKey, "Public-Key-Pins", f.text(labelPublicKey)},
		{labelReferrerPolicy, "Referrer-Policy", f.text(labelReferrerPolicy)},
	} {
		if h.value != "" {
			f.add(f.labels[h.label], routing.SetHeader{OnResponse: true, Name: h.name, Value: routing.Text(h.value)})
		}
	}
}
