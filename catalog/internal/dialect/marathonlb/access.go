package marathonlb

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

// guards are the steps that limit who gets through, or else one that refuses everybody.
func (p *port) guards() (steps []routing.Step) {
	if p.portlessGuard != "" {
		p.refusal = cannotHonour(p.portlessGuard)
	}
	p.readUnsupported()
	if acl := p.label("BACKEND_NETWORK_ALLOWED_ACL"); acl.value != "" {
		ranges, err := routing.ParseRanges(strings.Fields(acl.value)...)
		if err != nil {
			p.refuse(acl, err, "list IPs and CIDR ranges, with spaces between them")
		}
		steps = append(steps, routing.AllowIPs{Ranges: ranges})
	}
	if auth := p.label("AUTH"); auth.isSet() {
		user, err := parseAuth(auth.value)
		realm, _, _ := strings.Cut(auth.value, ":")
		switch {
		case !p.http:
			p.refuse(auth, errors.New("a port in TCP mode cannot ask for a password"), "set "+p.key("MODE")+"=http")
		case err != nil:
			p.refuse(auth, err, "write REALM:USER:HASH")
		default:
			p.Warn(auth.key, errors.New("the password is asked for on the service port too, which marathon-lb leaves open"),
				"give the password to the callers of the service port")
		}
		steps = append(steps, routing.BasicAuth{Users: []routing.User{user}, Realm: realm})
	}
	if p.refusal != "" {
		return []routing.Step{routing.Refuse{Reason: p.refusal}}
	}
	return steps
}

func parseAuth(value string) (routing.User, error) {
	// With a part missing or added, the hash could be taken for the name, and be quoted.
	if parts := strings.Split(value, ":"); len(parts) != 3 || parts[2] == "" || strings.ContainsAny(parts[1], "${") {
		return routing.User{}, errors.New("it does not have the three parts REALM:USER:HASH")
	}
	_, line, _ := strings.Cut(value, ":")
	return routing.ParseUser(line)
}

func (p *port) refuse(l label, cause error, fix string) {
	p.Report(l.key, cause, fix+"; until then the port refuses everybody")
	p.refusal = cannotHonour(l.key)
}

func cannotHonour(key string) string { return fmt.Sprintf("label %.200s cannot be honoured", key) }

// readUnsupported reports the port's templates and unknown labels, and closes the port if one may be an access rule. It
// never quotes a value, since HAProxy's text may hold passwords.
func (p *port) readUnsupported() {
	for _, n := range p.labels.names(func(index int) bool { return index == p.index }) {
		l := p.labels[n]
		switch isTemplate := templateName.MatchString(n.name); {
		case slices.Contains(portNames, n.name), l.value == "" && slices.Contains(frontendNames, n.name):
		case isTemplate && !isHarmless(n.name, l.value):
			p.refuse(l, errors.New("raw HAProxy text is not supported, and this may be an access rule"),
				fmt.Sprintf("say it with %s, %s or native tags, and remove this label", p.key("BACKEND_NETWORK_ALLOWED_ACL"), p.key("AUTH")))
		case isTemplate:
			p.Warn(l.key, errors.New("raw HAProxy text is not supported"), "say it with native tags or a patch in the configuration; until then it is ignored")
		case mayGuard(n.name):
			p.refuse(l, errors.New("marathon-lb has no such label, and this looks like an access rule"), p.correction(n.name))
		default:
			p.Warn(l.key, errors.New("marathon-lb has no such label"), p.correction(n.name)+"; until then it is ignored")
		}
	}
	// marathon-lb puts this label's text into the bind line, so people add options to it.
	if certificate := p.label("SSL_CERT"); restrictingOption.MatchString(certificate.value) {
		p.refuse(certificate, errors.New("it has options that limit who may connect, and these are not supported"), "pass TLS through to the app, and remove this label")
	}
}

// restrictingNames limit who gets through, or where, though they have no word that says so.
var restrictingNames = []string{"ENABLED", "BIND_ADDR", "GROUP", "PATH", "SSL_CERT", "REDIRECT_TO_HTTPS"}

// mayGuard reports whether a label that marathon-lb does not read may be meant to limit access.
func mayGuard(name string) bool {
	return dialect.ResemblesAccessRule(name) || slices.Contains(restrictingNames, suggest.Closest(name, portNames))
}

func (p *port) correction(name string) string {
	if closest := suggest.Closest(name, portNames); closest != "" {
		return "write " + p.key(closest)
	}
	return "correct or remove it"
}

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
