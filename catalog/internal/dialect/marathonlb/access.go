package marathonlb

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/routing"
	"github.com/muster/muster/internal/suggest"
)

// guards are the steps that limit who gets through, or else one that refuses everybody.
func (p *port) guards() (steps []routing.Step) {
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
		switch {
		case !p.http:
			p.refuse(auth, errors.New("a port in TCP mode cannot ask for a password"), "set "+p.key("MODE")+"=http")
		case err != nil:
			p.refuse(auth, err, "write REALM:USER:{SHA}DIGEST")
		}
		steps = append(steps, routing.BasicAuth{Users: []routing.User{user}})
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
	p.refusal = fmt.Sprintf("label %.200s cannot be honoured", l.key)
}

// templateName fits the labels that replace one of marathon-lb's pieces of HAProxy configuration.
var templateName = regexp.MustCompile(`_(HEAD|OPTIONS|GLUE)$|FRONTEND_(ACL|AUTH|ROUTING)|^BACKEND_REDIRECT_|^(HTTP|TCP)_BACKEND_NETWORK_`)

// accessRule fits the lines with which HAProxy turns some clients away.
var accessRule = regexp.MustCompile(`(?m)` + strings.Join([]string{
	`^\s*(block|userlist|user|reqi?(deny|tarpit)|rspi?deny|filter\s+spoe)\s`,
	`^\s*(http|tcp)-re(quest|sponse)\s+((connection|content|session)\s+)?(deny|reject|tarpit|silent-drop|auth|return|use-service|lua\.)`,
	`^\s*use_backend\s.*\s(if|unless)\s`,
	`^\s*bind\s+([1-9a-z\[/]|::1)`,
	`(^\s*acl\s.*\s|\{\s*)(src|http_auth|ssl_c_)`,
	`\b(verify\s+(required|optional)|ca-file|interface)(\s|$)`,
}, "|"))

// readUnsupported never quotes a value, since HAProxy's text may hold passwords.
func (p *port) readUnsupported() {
	for _, n := range p.labels.names(func(index int) bool { return index == p.index }) {
		l := p.labels[n]
		switch isTemplate := templateName.MatchString(n.name); {
		case slices.Contains(portNames, n.name), l.value == "" && slices.Contains(frontendNames, n.name):
		case isTemplate && accessRule.MatchString(l.value):
			p.refuse(l, errors.New("raw HAProxy text is not supported, and this looks like an access rule"),
				fmt.Sprintf("say it with %s or %s, and remove this label", p.key("BACKEND_NETWORK_ALLOWED_ACL"), p.key("AUTH")))
		case isTemplate:
			p.Report(l.key, errors.New("raw HAProxy text is not supported"), "say it with native tags or a patch in the configuration; until then it is ignored")
		case strings.Contains(n.name, "AUTH") || strings.Contains(n.name, "ACL") || strings.Contains(n.name, "ALLOW"):
			p.refuse(l, errors.New("marathon-lb has no such label, and this looks like an access rule"), p.correction(n.name))
		default:
			p.Report(l.key, errors.New("marathon-lb has no such label"), p.correction(n.name)+"; until then it is ignored")
		}
	}
}

func (p *port) correction(name string) string {
	if closest := suggest.Closest(name, portNames); closest != "" {
		return "write " + p.key(closest)
	}
	return "correct or remove it"
}
