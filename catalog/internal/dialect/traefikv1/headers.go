package traefikv1

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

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
