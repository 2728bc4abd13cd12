package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// someOf keeps about a third of the options.
func (h hostile) someOf(prefix string, options ...string) (chosen []string) {
	for _, option := range options {
		if h.IntN(3) == 0 {
			chosen = append(chosen, prefix+option)
		}
	}
	return chosen
}

func (h hostile) v1Matcher() string {
	template := "{x:" + h.regex() + "}"
	return h.pick(
		"Host:"+h.host()+","+h.host(), "HostRegexp:"+template+".test", "Method:"+h.pick("GET", "%"),
		h.pick("Path:", "PathPrefix:", "PathStrip:", "PathPrefixStrip:", "AddPrefix:", "ReplacePath:")+h.path(),
		h.pick("Path:", "PathPrefix:", "PathStripRegex:", "PathPrefixStripRegex:")+"/"+template,
		"Headers:"+h.header()+","+h.text(), "HeadersRegexp:"+h.header()+","+h.regex(), "Query:k="+h.pick(h.text(), template),
		"ReplacePathRegex:"+h.regex()+" "+h.path())
}

func (h hostile) v1Tags() []string {
	return append(h.someOf("traefik.",
		"weight="+h.number(), "protocol="+h.pick("https", "h2c"), "frontend.priority="+h.number(), "frontend.passHostHeader=false",
		"frontend.headers.customRequestHeaders="+h.header()+":"+h.text(), "frontend.headers.customResponseHeaders="+h.header()+":"+h.text(),
		"frontend.whiteList.sourceRange="+h.ranges(), "frontend.redirect.regex="+h.regex(), "frontend.redirect.replacement="+h.text(),
		"backend.loadbalancer.stickiness=true", "backend.loadbalancer.stickiness.cookieName="+h.header(), "backend.maxconn.amount="+h.number(),
		"backend.circuitbreaker.expression=NetworkErrorRatio() > "+h.pick("0", "0.5", "1", h.number()),
	), "traefik.enable=true", "traefik.frontend.rule="+h.v1Matcher()+h.pick("", ";"+h.v1Matcher()))
}

func (h hostile) fabioTag(host string) string {
	options := h.someOf("",
		"strip="+h.path(), "prepend="+h.path(), "host="+h.pick("dst", h.host()), "proto="+h.pick("https", "grpc", "grpcs", "tcp"), "tlsskipverify=true",
		"weight="+h.pick("0.2", "1", "1e-9", "NaN", h.number()), h.pick("allow", "deny")+"=ip:"+h.ranges(),
		h.pick("pxyproto=true", "redirect="+h.pick("301", "308", h.number())+",https://"+h.pick("$host$path", host+h.path())))
	return "urlprefix-" + h.pick(host, host, host+":80", host+":443", "") + h.path() + " " + strings.Join(options, " ")
}

func (h hostile) marathonLBTags(host string) []string {
	return append(h.someOf("HAPROXY_0_",
		"PATH="+h.pick("", "-i ")+h.path(), "BACKEND_WEIGHT="+h.number(), "BALANCE="+h.pick("source", "leastconn", h.text()), "STICKY=true", "USE_HSTS=true",
		"REDIRECT_TO_HTTPS=true", "HTTP_BACKEND_PROXYPASS_PATH="+h.path(), "HTTP_BACKEND_REVPROXY_PATH="+h.path(),
		"HTTP_BACKEND_REDIR="+h.pick(h.path(), h.text()), "BACKEND_NETWORK_ALLOWED_ACL="+h.ranges()+" "+h.ranges(),
	), "HAPROXY_GROUP=external", "HAPROXY_0_VHOST="+host+h.pick("", ","+h.host()))
}

func TestEnvoyAcceptsWhateverTheOtherDialectsAsk(t *testing.T) {
	t.Parallel()
	testOddTags(t, "traefik, fabio, marathon-lb", (*traefikRounds+1)/2, func(h hostile, number int) []string {
		host := h.pick(h.host(), fmt.Sprintf("s%d.test", number))
		switch number % 3 {
		case 0:
			return h.v1Tags()
		case 1:
			return []string{h.fabioTag(host), h.fabioTag(host)}
		default:
			return h.marathonLBTags(host)
		}
	})
}
