package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/routing"
)

func headers(o *option) (steps []routing.Step) {
	steps = append(steps, cors(o)...)
	for _, header := range o.at("customrequestheaders").children() {
		if value := header.text(); !strings.EqualFold(header.name, "host") {
			steps = append(steps, routing.SetHeader{Name: header.name, Value: routing.Text(value)})
		} else if value != "" {
			steps = append(steps, routing.RewriteHost{Host: value})
		}
	}
	// These come first, since they overrule the security headers.
	for _, header := range o.at("customresponseheaders").children() {
		steps = append(steps, routing.SetHeader{OnResponse: true, Name: header.name, Value: routing.Text(header.text())})
	}
	return slices.Concat(steps, securityHeaders(o), transportSecurity(o))
}

func cors(o *option) []routing.Step {
	step := routing.CORS{
		// Traefik 2.0 and 2.1 took a single origin.
		Origins:       append(o.at("accesscontrolalloworiginlist").list(), o.at("accesscontrolalloworigin").list()...),
		OriginRegexes: o.at("accesscontrolalloworiginlistregex").list(),
		Methods:       o.at("accesscontrolallowmethods").list(),
		Headers:       o.at("accesscontrolallowheaders").list(),
		ExposeHeaders: o.at("accesscontrolexposeheaders").list(),
		Credentials:   o.at("accesscontrolallowcredentials").flag(false),
		MaxAge:        time.Duration(natural[uint32](o.at("accesscontrolmaxage"), math.MaxUint32)) * time.Second,
	}
	o.at("addvaryheader").flag(false)
	if step.Credentials && slices.Contains(step.Origins, "*") {
		// Browsers send no credentials for the * that Traefik answers with, but Envoy names the origin.
		step.Credentials = false
		o.at("accesscontrolallowcredentials").warn(errors.New("credentials are not allowed beside the origin *, since any site could then act as its visitor"), "list the origins")
	}
	if len(step.Origins)+len(step.OriginRegexes) > 0 {
		return []routing.Step{step}
	}
	for _, child := range o.children() {
		if child.read && child.value != "" && strings.HasPrefix(strings.ToLower(child.name), "accesscontrol") {
			child.ignore("no origin is allowed, so it has no effect", "add accesscontrolalloworiginlist")
		}
	}
	return nil
}

// ifSet returns a text if an option is true, and otherwise "".
func ifSet(o *option, text string) string {
	if o.flag(false) {
		return text
	}
	return ""
}

func securityHeaders(o *option) (steps []routing.Step) {
	set := func(name, value string) {
		if value != "" {
			steps = append(steps, routing.SetHeader{OnResponse: true, Name: name, Value: routing.Text(value)})
		}
	}
	set("X-Frame-Options", cmp.Or(o.at("customframeoptionsvalue").text(), ifSet(o.at("framedeny"), "DENY")))
	set("X-Content-Type-Options", ifSet(o.at("contenttypenosniff"), "nosniff"))
	set("X-Xss-Protection", cmp.Or(o.at("custombrowserxssvalue").text(), ifSet(o.at("browserxssfilter"), "1; mode=block")))
	set("Content-Security-Policy", o.at("contentsecuritypolicy").text())
	set("Content-Security-Policy-Report-Only", o.at("contentsecuritypolicyreportonly").text())
	set("Referrer-Policy", o.at("referrerpolicy").text())
	set("Permissions-Policy", o.at("permissionspolicy").text())
	set("Feature-Policy", o.at("featurepolicy").text())
	set("Public-Key-Pins", o.at("publickey").text())
	return steps
}

// transportSecurity reads the options that keep clients on TLS, and on the right hosts.
func transportSecurity(o *option) (steps []routing.Step) {
	o.accept("hostsproxyheaders")
	var saysTLS []routing.Condition
	for _, header := range o.at("sslproxyheaders").children() {
		saysTLS = append(saysTLS, routing.HeaderIs(header.name, header.text()))
	}
	// Behind a proxy that ends TLS, the header is sent with every answer. Browsers ignore it in plain text.
	alwaysSent := o.at("forcestsheader").flag(false) || len(saysTLS) > 0
	seconds := o.at("stsseconds").integer()
	policy := fmt.Sprintf("max-age=%d%s%s", seconds, ifSet(o.at("stsincludesubdomains"), "; includeSubDomains"), ifSet(o.at("stspreload"), "; preload"))
	status := uint16(http.StatusMovedPermanently)
	temporary := o.at("ssltemporaryredirect").flag(false)
	if temporary {
		status = http.StatusTemporaryRedirect
	}
	redirects := o.at("sslredirect").flag(false)
	if o.at("isdevelopment").flag(false) {
		o.accept("allowedhosts", "sslhost", "sslforcehost")
		return steps
	}
	if seconds > 0 {
		steps = append(steps, routing.SetHeader{OnResponse: true, Name: "Strict-Transport-Security", Value: routing.Text(policy), OverTLS: !alwaysSent})
	}
	host := o.at("sslhost").text()
	forcesHost := o.at("sslforcehost").flag(false) && host != ""
	if redirects || forcesHost {
		steps = append(steps, routing.RedirectScheme{
			Scheme: "https", Host: host, ForceHost: forcesHost, Unless: saysTLS, Status: routing.RedirectStatus{Get: status, Other: status},
		})
		o.warn(errors.New("plain requests are redirected, as by Traefik 2, while Traefik 3 ignores sslredirect and sslforcehost"), "use a redirectscheme middleware, or remove those tags")
		o.at("hostsproxyheaders").ignore("the redirect goes by the Host header", "let the proxy before the gateway keep that header")
	}
	return append(allowedHosts(o), steps...)
}

func allowedHosts(o *option) []routing.Step {
	step := routing.AllowHosts{Hosts: o.at("allowedhosts").list()}
	if len(step.Hosts) == 0 {
		return nil
	}
	proxyHeaders := o.at("hostsproxyheaders")
	if names := proxyHeaders.list(); len(names) > 0 {
		step.Forwarded = strings.EqualFold(names[0], "X-Forwarded-Host")
		if !step.Forwarded {
			proxyHeaders.warn(errors.New("the Host header is tested in its place, since any client could send this one"), "use X-Forwarded-Host")
		}
	}
	return []routing.Step{step}
}
