package traefikv1

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/text/suggest"
)

// label is one tag of this dialect.
type label struct {
	// key is as it was written, and name is what is left without the prefix and the scope.
	key, name, value string
	scope
}

// scope is the route that a label is for. The zero value is that of the plain labels.
type scope struct {
	// segment is from traefik.SEGMENT.port and the like, and further from Consul's traefik.frontends.NAME.*.
	segment, further string
}

var (
	segmentLabel = regexp.MustCompile(`^(.+?)\.(port|portIndex|portName|weight|protocol|backend|frontend\..+)$`)
	furtherLabel = regexp.MustCompile(`^frontends\.([^.]+)\.(.+)$`)
	// LaterWords are the first words of the keys of Traefik 2 and 3. In Traefik 1, each may be the name of a segment.
	LaterWords = []string{"http", "tcp", "udp", "tls", "consulcatalog", "nomad", "marathon", "docker"}
)

// readLabels returns the labels of Traefik 1 in the order of the tags, and whether there are tags of a later version.
func readLabels(subject dialect.Subject, prefix string) (all []label, hasLater bool) {
	for _, tag := range subject.Tags {
		key, value, _ := strings.Cut(tag, "=")
		key = strings.TrimSpace(key)
		name, found := strings.CutPrefix(key, prefix+".")
		if !found {
			continue
		}
		l := label{key: key, name: name, value: strings.TrimSpace(value)}
		word, _, _ := strings.Cut(strings.ToLower(name), ".")
		if parts := furtherLabel.FindStringSubmatch(name); parts != nil {
			l.further, l.name = parts[1], "frontend."+parts[2]
		} else if parts := segmentLabel.FindStringSubmatch(name); parts != nil && word != "frontend" && word != "backend" {
			l.segment, l.name = parts[1], parts[2]
		}
		if slices.Contains(LaterWords, word) && !strings.EqualFold(l.segment, word) {
			hasLater = true
			continue
		}
		// Until 1.6, the Consul provider ignored case.
		if proper, found := namesByLowerCase[strings.ToLower(l.name)]; found && subject.App == nil {
			l.name = proper
		}
		all = append(all, l)
	}
	return all, hasLater
}

func (l label) onlyOfV1() bool {
	word, _, _ := strings.Cut(l.name, ".")
	return word == "frontend" || word == "backend" || l.name != labelEnable && l.isKnown()
}

func (l label) isKnown() bool {
	return namesByLowerCase[strings.ToLower(l.name)] == l.name && l.name != "" ||
		rateLabel.MatchString(l.name) || strings.HasPrefix(l.name, labelClientCertOptions)
}

// marathonLB is one of marathon-lb's labels, if the fleet heeds those.
func (s *service) marathonLB(key string) label {
	for _, tag := range slices.Backward(s.Tags) {
		if value, found := strings.CutPrefix(tag, key+"="); found && s.tags.Traefik.MarathonLBCompatibility {
			return label{key: key, value: strings.TrimSpace(value)}
		}
	}
	return label{}
}

// The labels that are read, without their prefix. Those with a blank name are accepted, and change nothing here.
var (
	labelEnable    = known("enable")
	labelTags      = known("tags")
	labelDomain    = known("domain")
	labelPort      = known("port")
	labelPortIndex = known("portIndex")
	labelPortName  = known("portName")
	labelIPIndex   = known("ipAddressIdx")
	labelProtocol  = known("protocol")
	labelWeight    = known("weight")
	labelBackend   = known("backend")

	labelOldWeight      = known("backend.weight")
	labelMethod         = known("backend.loadbalancer.method")
	labelOldMethod      = known("backend.loadbalancer")
	labelOldSticky      = known("backend.loadbalancer.sticky")
	labelSticky         = known("backend.loadbalancer.stickiness")
	labelCookieName     = known("backend.loadbalancer.stickiness.cookieName")
	labelCookieSecure   = known("backend.loadbalancer.stickiness.secure")
	_                   = known("backend.loadbalancer.stickiness.httpOnly")
	labelCookieSameSite = known("backend.loadbalancer.stickiness.sameSite")
	labelMaxConn        = known("backend.maxconn.amount")
	labelMaxConnPer     = known("backend.maxconn.extractorfunc")
	labelBreaker        = known("backend.circuitbreaker.expression")
	labelOldBreaker     = known("backend.circuitbreaker")
	labelCheckPath      = known("backend.healthcheck.path")
	labelCheckInterval  = known("backend.healthcheck.interval")
	labelCheckPort      = known("backend.healthcheck.port")
	labelCheckScheme    = known("backend.healthcheck.scheme")
	labelCheckHost      = known("backend.healthcheck.hostname")
	labelCheckHeaders   = known("backend.healthcheck.headers")

	labelRule                = known("frontend.rule")
	labelPriority            = known("frontend.priority")
	labelEntryPoints         = known("frontend.entryPoints")
	labelKeepHost            = known("frontend.passHostHeader")
	labelClientCert          = known("frontend.passTLSCert")
	labelRedirectTo          = known("frontend.redirect.entryPoint")
	labelRedirectRegex       = known("frontend.redirect.regex")
	labelRedirectReplacement = known("frontend.redirect.replacement")
	labelRedirectPermanent   = known("frontend.redirect.permanent")
	labelRanges              = known("frontend.whiteList.sourceRange")
	labelOldRanges           = known("frontend.whitelistSourceRange")
	labelRangesForwarded     = known("frontend.whiteList.useXForwardedFor")
	labelUsers               = known("frontend.auth.basic.users")
	labelOldUsers            = known("frontend.auth.basic")
	labelUsersFile           = known("frontend.auth.basic.usersFile")
	labelDigestUsers         = known("frontend.auth.digest.users")
	labelDigestFile          = known("frontend.auth.digest.usersFile")
	labelDigestRemove        = known("frontend.auth.digest.removeHeader")
	labelRemoveHeader        = known("frontend.auth.basic.removeHeader")
	labelUserHeader          = known("frontend.auth.headerField")
	labelAuthAddress         = known("frontend.auth.forward.address")
	labelAuthHeaders         = known("frontend.auth.forward.authResponseHeaders")
	labelAuthTrust           = known("frontend.auth.forward.trustForwardHeader")
	labelAuthSkipVerify      = known("frontend.auth.forward.tls.insecureSkipVerify")

	labelRequestHeaders  = known("frontend.headers.customRequestHeaders")
	labelResponseHeaders = known("frontend.headers.customResponseHeaders")
	labelSSLRedirect     = known("frontend.headers.SSLRedirect")
	labelSSLTemporary    = known("frontend.headers.SSLTemporaryRedirect")
	labelSSLHost         = known("frontend.headers.SSLHost")
	labelSTSSeconds      = known("frontend.headers.STSSeconds")
	labelSTSSubdomains   = known("frontend.headers.STSIncludeSubdomains")
	labelSTSPreload      = known("frontend.headers.STSPreload")
	_                    = known("frontend.headers.forceSTSHeader")
	labelFrameDeny       = known("frontend.headers.frameDeny")
	labelFrameOptions    = known("frontend.headers.customFrameOptionsValue")
	labelNoSniff         = known("frontend.headers.contentTypeNosniff")
	labelXSSFilter       = known("frontend.headers.browserXSSFilter")
	labelXSSValue        = known("frontend.headers.customBrowserXSSValue")
	labelCSP             = known("frontend.headers.contentSecurityPolicy")
	labelPublicKey       = known("frontend.headers.publicKey")
	labelReferrerPolicy  = known("frontend.headers.referrerPolicy")
	labelSSLForceHost    = known("frontend.headers.SSLForceHost")

	labelMaxBody = known("backend.buffering.maxRequestBodyBytes")
	labelRatePer = known("frontend.rateLimit.extractorFunc")
)

// The beginnings of several labels each.
const (
	labelRateSets          = "frontend.rateLimit.rateSet."
	labelClientCertOptions = "frontend.passTLSClientCert."
)

// names lists the known labels in the order of their declarations, and namesByLowerCase finds one in any case.
var (
	names            []string
	namesByLowerCase = map[string]string{}
)

// known adds a label to the known ones, and returns its name.
func known(name string) string {
	names = append(names, name)
	namesByLowerCase[strings.ToLower(name)] = name
	return name
}

// unsupported has the beginnings of the labels that Traefik knows and Muster cannot honour.
var unsupported = []struct{ start, fix string }{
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
