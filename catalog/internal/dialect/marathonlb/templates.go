package marathonlb

import (
	"regexp"
	"strings"
)

// templateName fits the labels that replace one of marathon-lb's pieces of HAProxy configuration.
var templateName = regexp.MustCompile(`_(HEAD|OPTIONS|GLUE)$|FRONTEND_(ACL|AUTH|ROUTING)|^BACKEND_REDIRECT_|^(HTTP|TCP)_BACKEND_NETWORK_`)

// routingTemplate fits the templates that decide which requests reach a backend. People blank one in
// order to keep an app off a port.
var routingTemplate = regexp.MustCompile(`FRONTEND_(ACL|AUTH|ROUTING)|_BACKEND_NETWORK_|ACL_ALLOW_DENY`)

// harmlessLine fits the lines that are known to turn nobody away, and to vouch for nothing in a request.
var harmlessLine = regexp.MustCompile(`^(` + strings.Join([]string{
	`#.*`,
	`(backend|frontend)\s+\S+`,
	`(use_backend|default_backend)\s+\{backend\}`,
	`bind\s+(\{bindAddr\}|\*|0\.0\.0\.0)?:.*`,
	`(balance|hash-type|mode|timeout|retries|maxconn|fullconn|backlog|cookie|stick|stick-table|compression|log|log-format|capture|errorfile|description)\s.*`,
	`(server|default-server|check|http-check|tcp-check|http-reuse)(\s.*)?`,
	`(no\s+)?option\s.*`,
	`(rspadd|http-response\s+(set|add)-header)\s.*`,
	`(reqadd|http-request\s+(set|add)-header)\s+(?i:X-Forwarded-(Proto|Port|For|Host)|X-Real-Ip)\b.*`,
}, "|") + `)$`)

// restrictingOption fits the options of a bind or server line that test the other side, narrow where it may be, or turn the line off.
var restrictingOption = regexp.MustCompile(`\b(verify\s+(required|optional)|ca-file|crt-list|interface|namespace|disabled)(\s|$)`)

// isHarmless reports whether a port is as well guarded without a template's text as with it.
func isHarmless(name, text string) bool {
	if routingTemplate.MatchString(name) || restrictingOption.MatchString(text) {
		return false
	}
	// This one is no line, but the end of one.
	if name == "BIND_OPTIONS" && !strings.Contains(text, "\n") {
		return true
	}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" && !harmlessLine.MatchString(line) {
			return false
		}
	}
	return true
}
