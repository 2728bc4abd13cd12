package traefikv1

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/text/suggest"
)

// The labels that are read, without their prefix.
const (
	labelEnable    = "enable"
	labelTags      = "tags"
	labelDomain    = "domain"
	labelPort      = "port"
	labelPortIndex = "portIndex"
	labelPortName  = "portName"
	labelIPIndex   = "ipAddressIdx"
	labelProtocol  = "protocol"
	labelWeight    = "weight"
	labelBackend   = "backend"

	labelOldWeight      = "backend.weight"
	labelMethod         = "backend.loadbalancer.method"
	labelOldMethod      = "backend.loadbalancer"
	labelOldSticky      = "backend.loadbalancer.sticky"
	labelSticky         = "backend.loadbalancer.stickiness"
	labelCookieName     = "backend.loadbalancer.stickiness.cookieName"
	labelCookieSecure   = "backend.loadbalancer.stickiness.secure"
	labelCookieHTTPOnly = "backend.loadbalancer.stickiness.httpOnly"
	labelCookieSameSite = "backend.loadbalancer.stickiness.sameSite"
	labelMaxConn        = "backend.maxconn.amount"
	labelMaxConnPer     = "backend.maxconn.extractorfunc"
	labelBreaker        = "backend.circuitbreaker.expression"
	labelOldBreaker     = "backend.circuitbreaker"
	labelCheckPath      = "backend.healthcheck.path"
	labelCheckInterval  = "backend.healthcheck.interval"
	labelCheckPort      = "backend.healthcheck.port"
	labelCheckScheme    = "backend.healthcheck.scheme"
	labelCheckHost      = "backend.healthcheck.hostname"
	labelCheckHeaders   = "backend.healthcheck.headers"

	labelMaxBody = "backend.buffering.maxRequestBodyBytes"
	labelRatePer = "frontend.rateLimit.extractorFunc"
	// These two begin several labels.
	labelRateSets          = "frontend.rateLimit.rateSet."
	labelClientCertOptions = "frontend.passTLSClientCert."

	labelRule                = "frontend.rule"
	labelPriority            = "frontend.priority"
	labelEntryPoints         = "frontend.entryPoints"
	labelKeepHost            = "frontend.passHostHeader"
	labelClientCert          = "frontend.passTLSCert"
	labelRedirectTo          = "frontend.redirect.entryPoint"
	labelRedirectRegex       = "frontend.redirect.regex"
	labelRedirectReplacement = "frontend.redirect.replacement"
	labelRedirectPermanent   = "frontend.redirect.permanent"
	labelRanges              = "frontend.whiteList.sourceRange"
	labelOldRanges           = "frontend.whitelistSourceRange"
	labelRangesForwarded     = "frontend.whiteList.useXForwardedFor"
	labelUsers               = "frontend.auth.basic.users"
	labelOldUsers            = "frontend.auth.basic"
	labelRemoveHeader        = "frontend.auth.basic.removeHeader"
	labelUserHeader          = "frontend.auth.headerField"
	labelAuthAddress         = "frontend.auth.forward.address"
	labelAuthHeaders         = "frontend.auth.forward.authResponseHeaders"
	labelAuthTrust           = "frontend.auth.forward.trustForwardHeader"
	labelAuthSkipVerify      = "frontend.auth.forward.tls.insecureSkipVerify"

	labelRequestHeaders  = "frontend.headers.customRequestHeaders"
	labelResponseHeaders = "frontend.headers.customResponseHeaders"
	labelSSLRedirect     = "frontend.headers.SSLRedirect"
	labelSSLTemporary    = "frontend.headers.SSLTemporaryRedirect"
	labelSSLHost         = "frontend.headers.SSLHost"
	labelSSLForceHost    = "frontend.headers.SSLForceHost"
	labelSTSSeconds      = "frontend.headers.STSSeconds"
	labelSTSSubdomains   = "frontend.headers.STSIncludeSubdomains"
	labelSTSPreload      = "frontend.headers.STSPreload"
	labelSTSForce        = "frontend.headers.forceSTSHeader"
	labelFrameDeny       = "frontend.headers.frameDeny"
	labelFrameOptions    = "frontend.headers.customFrameOptionsValue"
	labelNoSniff         = "frontend.headers.contentTypeNosniff"
	labelXSSFilter       = "frontend.headers.browserXSSFilter"
	labelXSSValue        = "frontend.headers.customBrowserXSSValue"
	labelCSP             = "frontend.headers.contentSecurityPolicy"
	labelPublicKey       = "frontend.headers.publicKey"
	labelReferrerPolicy  = "frontend.headers.referrerPolicy"
)

var names = []string{
	labelEnable, labelTags, labelDomain, labelPort, labelPortIndex, labelPortName, labelIPIndex,
	labelProtocol, labelWeight, labelBackend,
	labelOldWeight, labelMethod, labelOldMethod, labelOldSticky, labelSticky, labelCookieName, labelCookieSecure,
	labelCookieHTTPOnly, labelCookieSameSite, labelMaxConn, labelMaxConnPer, labelBreaker, labelOldBreaker, labelCheckPath,
	labelCheckInterval, labelCheckPort, labelCheckScheme, labelCheckHost, labelCheckHeaders,
	labelRule, labelPriority, labelEntryPoints, labelKeepHost, labelClientCert, labelRedirectTo, labelRedirectRegex,
	labelRedirectReplacement, labelRedirectPermanent, labelRanges, labelOldRanges, labelRangesForwarded, labelUsers, labelOldUsers,
	labelRemoveHeader, labelUserHeader, labelAuthAddress, labelAuthHeaders, labelAuthTrust, labelAuthSkipVerify,
	labelRequestHeaders, labelResponseHeaders, labelSSLRedirect, labelSSLTemporary, labelSSLHost, labelSTSSeconds, labelSTSSubdomains,
	labelSTSPreload, labelSTSForce, labelFrameDeny, labelFrameOptions, labelNoSniff, labelXSSFilter, labelXSSValue,
	labelCSP, labelPublicKey, labelReferrerPolicy, labelSSLForceHost, labelMaxBody, labelRatePer,
}

var namesByLowerCase = func() map[string]string {
	index := map[string]string{}
	for _, name := range names {
		index[strings.ToLower(name)] = name
	}
	return index
}()

// unsupported has the beginnings of the labels that Traefik knows and Muster cannot honour.
var unsupported = []struct{ start, fix string }{
	{"frontend.auth.basic.usersFile", "list the users in frontend.auth.basic.users, since tags cannot name files"},
	{"frontend.auth.digest.", "use basic or forward auth"},
	{"frontend.auth.forward.tls.", "put the CA in the gateway's configuration; client certificates are not sent"},
	{"frontend.headers.allowedHosts", "list the hosts in a Host rule"},
	{"frontend.headers.hostsProxyHeaders", "list the hosts in a Host rule"},
	{"frontend.headers.SSLProxyHeaders", "set trusted_hops on the listener, which then believes X-Forwarded-Proto"},
	{"frontend.headers.isDevelopment", "remove the headers that development should not have"},
	{"frontend.errors.", "have the service serve its own error pages"},
	{"backend.buffering.mem", "remove it; bodies are streamed"},
	{"backend.buffering.maxResponseBodyBytes", "limit the size of responses in the service"},
	{"backend.buffering.retryExpression", "remove it; requests that no instance has seen are retried"},
	{"backend.responseForwarding.", "remove it; responses are sent on as they come"},
}

// restrictingLabels limit who gets through, or where, though they have no word that says so.
var restrictingLabels = []string{labelEnable, labelEntryPoints, labelSSLRedirect, labelSSLTemporary, labelMaxBody}

// rejectUnknown reports an unknown or unsupported label, and refuses the route if the label may have been meant to
// guard it.
func (f *frontend) rejectUnknown(l label) {
	cause, fix, meant := errors.New("it is not a label of Traefik 1"), "remove it", ""
	for _, u := range unsupported {
		if strings.HasPrefix(l.name, u.start) {
			cause, fix = errors.New("it is not supported"), u.fix
			meant = l.name
		}
	}
	if meant == "" {
		meant = suggest.Closest(l.name, names)
		if meant != "" {
			fix = fmt.Sprintf("did you mean %s?", meant)
		}
	}
	// The name of an error page is the user's own, and may be any word.
	mayGuard := dialect.ResemblesAccessRule(l.name+" "+meant) && !strings.HasPrefix(l.name, "frontend.errors.")
	if mayGuard || slices.Contains(restrictingLabels, meant) {
		f.refuse(l, cause, fix)
	} else {
		f.warn(l, fmt.Errorf("%w, so it is ignored", cause), fix)
	}
}
