package marathonlb

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

var movedPermanently = routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusMovedPermanently}

const proxyPassName = "HTTP_BACKEND_PROXYPASS_PATH" //nolint:gosec // It is no password.

// httpSteps are what marathon-lb's backend does, however the request came to it.
func (p *port) httpSteps() []routing.Step {
	steps := []routing.Step{routing.SetHeader{Name: "X-Forwarded-Port", Value: routing.Template{{Fact: routing.ListenerPort}}}}
	if p.label("USE_HSTS").isTrue() {
		steps = append(steps, routing.SetHeader{OnResponse: true, Name: "Strict-Transport-Security", Value: routing.Text("max-age=15768000")})
	}
	if l := p.label("STICKY"); l.isTrue() {
		p.Warn(l.key, errors.New("the cookie has other values than HAProxy's, so each client is placed afresh once"), "switch when the app can do without its sessions")
		steps = append(steps, routing.Sticky{Cookie: "mesosphere_server_id"})
	}
	if l := p.label(proxyPassName); l.value != "" {
		strip := routing.StripRegex{Regexes: []string{"(?i)" + regexp.QuoteMeta(routing.EscapePath(l.value))}}
		valid := p.validate(l, routing.AddPrefix{Prefix: l.value}, strip)
		if valid {
			steps = append(steps, strip)
		}
	}
	if l := p.label("HTTP_BACKEND_REVPROXY_PATH"); strings.Trim(l.value, "/") != "" {
		step := routing.PrefixLocation{Prefix: routing.EscapePath(strings.TrimRight(l.value, "/"))}
		valid := p.validate(l, step)
		if valid {
			steps = append(steps, step)
		}
	}
	return steps
}

// validate reports whether the steps that are made of a label's path are valid, and adds a mistake if they are not.
func (p *port) validate(l label, steps ...routing.Step) bool {
	err := routing.ValidateSteps(steps...)
	if err != nil {
		p.Report(l.key, err, "write one path; until then it is ignored")
	}
	return err == nil
}

// stepsForAnyHost returns the steps of the routes that do not go by the virtual host.
func (p *port) stepsForAnyHost() []routing.Step {
	steps := slices.Concat(p.access, p.steps)
	if p.label(proxyPassName).value != "" && len(p.hosts) > 0 && !strings.Contains(p.hosts[0], ":") {
		steps = append(steps, routing.RewriteHost{Host: p.hosts[0]})
	}
	return steps
}

func (p *port) addVirtualHosts() {
	vhost, path := p.label("VHOST"), p.label("PATH")
	if vhost.value == "" {
		p.warnIneffective("it needs a virtual host", "set "+p.key("VHOST"), "PATH", "REDIRECT_TO_HTTPS", "HTTP_BACKEND_REDIR")
		return
	}
	hosts := p.readHosts(vhost)
	paths, err := parsePaths(path.value)
	var rule routing.Rule
	if err == nil {
		rule, err = hosts.And(paths)
	}
	if err != nil {
		p.Report(path.key, err, "list prefixes such as /api, after an optional -i; until then the virtual hosts are not served")
		p.dropVirtualHosts(vhost.value)
	}
	if len(rule) == 0 {
		return
	}
	placement := routing.Placement{
		Name: fmt.Sprintf("%d-vhost", p.index), Tags: strings.TrimSpace(vhost.String() + " " + path.String()), Priority: p.weight(),
	}
	entry := p.access
	if p.label("REDIRECT_TO_HTTPS").isTrue() && p.refusal == "" {
		// It comes first, so that nobody is asked for a password in plain text.
		entry = slices.Concat([]routing.Step{routing.RedirectScheme{Scheme: "https", Status: movedPermanently}}, entry)
	}
	p.addRootRedirect(placement, hosts, paths, entry)
	p.addRoute(routing.Route{Placement: placement, Rule: rule, Steps: slices.Concat(entry, p.steps)})
}

// dropVirtualHosts records that some hosts get no route, because of the error that was just reported.
func (p *port) dropVirtualHosts(list string) {
	p.Drop(routing.DroppedRoute{Name: fmt.Sprintf("%d-vhost", p.index), Tags: p.key("VHOST"), Hosts: routing.HostsIn(list)})
}

func (p *port) readHosts(vhost label) (rule routing.Rule) {
	if strings.Count(vhost.value, ",") >= routing.MaxMatches {
		p.Report(vhost.key, fmt.Errorf("it has more than %d hosts", routing.MaxMatches), "list fewer; until then none is served")
		p.dropVirtualHosts(vhost.value)
		return nil
	}
	for host := range strings.SplitSeq(vhost.value, ",") {
		host = strings.TrimSpace(host)
		if name, number, err := net.SplitHostPort(host); err == nil && strings.Trim(number, "0123456789") == "" {
			host = name
		}
		condition := routing.HostIs(host)
		switch err := routing.ValidateHost(condition.Value); {
		case host == "" || slices.Contains(p.hosts, condition.Value):
		case err != nil:
			p.Report(vhost.key, err, "correct it; until then that host is not served")
			p.dropVirtualHosts(host)
		default:
			p.hosts, rule = append(p.hosts, condition.Value), append(rule, routing.Match{condition})
		}
	}
	return rule
}

// parsePaths reads the arguments of HAProxy's path_beg.
func parsePaths(text string) (rule routing.Rule, err error) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return routing.Always(), nil
	}
	ignoreCase := words[0] == "-i"
	if ignoreCase {
		words = words[1:]
	}
	if len(words) == 0 {
		return nil, errors.New("it has no path")
	}
	for _, word := range words {
		condition := routing.PathStartsWith(word)
		condition.IgnoreCase = ignoreCase
		rule = append(rule, routing.Match{condition})
	}
	return rule, rule.Validate()
}

func (p *port) weight() int64 {
	l := p.label("BACKEND_WEIGHT")
	weight, err := strconv.ParseInt(l.value, 10, 32)
	if err != nil && l.isSet() {
		p.Report(l.key, fmt.Errorf("%.80q is not a whole number of 32 bits", l.value), "correct it; until then it is ignored")
		weight = 0
	}
	if weight == 0 && p.label("PATH").value != "" {
		return 1
	}
	return weight
}

func (p *port) addRootRedirect(placement routing.Placement, hosts, paths routing.Rule, entry []routing.Step) {
	l := p.label("HTTP_BACKEND_REDIR")
	redirect := routing.Redirect{Location: routing.Text(l.value), Status: movedPermanently}
	valid := l.value != "" && p.validate(l, redirect)
	if !valid {
		return
	}
	if !slices.ContainsFunc(paths, func(m routing.Match) bool { return len(m) == 0 || m[0].Value == "/" }) {
		p.Report(l.key, fmt.Errorf("it redirects only /, which %s leaves out", p.key("PATH")), "remove it; until then it is ignored")
		return
	}
	rule, _ := hosts.And(routing.When(routing.PathIs("/"))) // It has no more matches than hosts.
	placement.Name, placement.Tags = fmt.Sprintf("%d-root", p.index), l.String()
	p.Routes = append(p.Routes, routing.Route{Placement: placement, Rule: rule, Steps: append(slices.Clip(entry), redirect)})
}
