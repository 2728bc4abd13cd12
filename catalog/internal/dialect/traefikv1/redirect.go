package traefikv1

import (
	"errors"
	"fmt"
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
	i := slices.IndexFunc(f.listeners, func(listener fleet.Listener) bool { return listener.Name == l.value && listener.Protocol != fleet.TCP })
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
