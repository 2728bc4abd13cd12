package marathonlb

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// port is one of an app's ports, which is one backend.
type port struct {
	*app
	catalog.AppPort
	index int

	http  bool
	hosts []string
	// access and steps are for each of its routes.
	access, steps []routing.Step
	// refusal says why it is closed to everybody, if it is.
	refusal string
}

func (p *port) label(name string) label { return p.labels[labelName{p.index, name}] }

func (p *port) key(name string) string { return fmt.Sprintf("%s%d_%s", prefix, p.index, name) }

func (p *port) backend() routing.Name {
	return routing.Name{Dialect: string(fleet.MarathonLB), Name: fmt.Sprintf("%s:%d", strings.TrimPrefix(p.id, "/"), p.index)}
}

// read adds the port's backend and routes.
func (p *port) read() {
	if p.UDP {
		for _, n := range p.labels.names(func(index int) bool { return index == p.index }) {
			p.Report(p.labels[n].key, errors.New("its port is UDP, which is not served"), "remove it, or set "+p.key("ENABLED")+"=false")
		}
		return
	}
	checked := p.checkedIndex()
	p.http = p.isHTTP(checked)
	p.Memberships = append(p.Memberships, p.membership(checked))
	p.access = p.guards()
	if p.http {
		p.steps = p.httpSteps()
		p.addVirtualHosts()
	} else {
		p.warnIneffective("it needs HTTP mode", "set "+p.key("MODE")+"=http", httpNames...)
	}
	p.addServicePort()
}

func (p *port) isHTTP(checked int) bool {
	mode := p.label("MODE")
	switch word := strings.ToLower(mode.value); {
	case word == "http" || word == "tcp":
		return word == "http"
	case mode.isSet():
		p.Report(mode.key, fmt.Errorf("%.80q is not a mode", mode.value), "write http or tcp; until then it is ignored")
	}
	// Of a port's own check, marathon-lb heeds this one protocol, and not MESOS_HTTP.
	return p.label("VHOST").value != "" || p.Check.Protocol == "HTTP" ||
		p.Check.Protocol == "" && checked != unchecked && strings.Contains(p.declared[checked].Check.Protocol, "HTTP")
}

// warnIneffective warns of those of the named labels that ask for something which cannot take effect.
func (p *port) warnIneffective(cause, fix string, names ...string) {
	for _, name := range names {
		l := p.label(name)
		if isSwitch := slices.Contains([]string{"STICKY", "REDIRECT_TO_HTTPS", "USE_HSTS"}, name); l.isTrue() || !isSwitch && l.value != "" {
			p.Warn(l.key, errors.New(cause), fix+"; until then it is ignored")
		}
	}
}

// frontendNames are the templates that people blank in order to have no listener on the service port.
var frontendNames = []string{"FRONTEND_HEAD", "FRONTEND_BACKEND_GLUE"}

func (p *port) addServicePort() {
	if slices.ContainsFunc(frontendNames, func(name string) bool { return p.label(name).isSet() && p.label(name).value == "" }) {
		return
	}
	placement, ok := p.listener()
	if !ok {
		return
	}
	transport, tls := routing.AnyTransport, routing.IgnoreTLS
	if certificate := p.label("SSL_CERT"); certificate.value != "" {
		transport, tls = routing.TLSOnly, routing.TerminateTLS
		p.Warn(certificate.key, errors.New("a label cannot name a file, so the service port speaks TLS with the fleet's certificates"),
			"add that certificate to the fleet's")
	}
	if p.http {
		p.addRoute(routing.Route{Placement: placement, Rule: routing.Always(), Transport: transport, Steps: p.stepsForAnyHost()})
		return
	}
	p.TCPRoutes = append(p.TCPRoutes, routing.TCPRoute{
		Placement: placement, Rule: routing.Always(), TLS: tls, Steps: p.access, To: []routing.Destination{{Backend: p.backend()}},
	})
}

func (p *port) listener() (placement routing.Placement, ok bool) {
	const closed = "; until then the service port stays closed"
	number, bind := p.label("PORT"), p.label("BIND_ADDR")
	if number.isSet() {
		parsed, err := strconv.ParseUint(number.value, 10, 16)
		if err != nil || parsed == 0 {
			p.Report(number.key, fmt.Errorf("%.80q is not a port", number.value), "write a number from 1 to 65535"+closed)
			return placement, false
		}
		p.ServicePort = uint16(parsed)
	}
	if p.ServicePort == 0 {
		if len(p.hosts) == 0 {
			p.Report(p.key("PORT"), errors.New("it is missing, and the port has no service port"), "set it or "+p.key("VHOST")+", or set "+p.key("ENABLED")+"=false")
		}
		return placement, false
	}
	placement = routing.Placement{
		Name: fmt.Sprintf("%d-port", p.index), Tags: cmp.Or(number.String(), fmt.Sprintf("service port %d", p.ServicePort)), Port: p.ServicePort,
	}
	if bind.value == "" || bind.value == "*" {
		return placement, true
	}
	ip, err := netip.ParseAddr(strings.Trim(bind.value, "[]"))
	if err != nil || ip.Zone() != "" {
		p.Report(bind.key, fmt.Errorf("%.80q is not an IP", bind.value), "write one IP of the gateways, or *"+closed)
		return placement, false
	}
	ip = ip.Unmap()
	if !ip.IsUnspecified() {
		placement.Bind = ip
	}
	return placement, true
}

func (p *port) addRoute(route routing.Route) {
	route.To = []routing.Destination{{Backend: p.backend()}}
	p.Routes = append(p.Routes, route)
}

// unchecked is the index of the checked port where no label names one, so that only Marathon's own verdicts count.
const unchecked = -1

const checkIndexName = "BACKEND_HEALTHCHECK_PORT_INDEX"

func (p *port) membership(checked int) dialect.Membership {
	m := dialect.Membership{Backend: routing.Backend{Name: p.backend()}}
	m.Address.Port, m.Upstream.Balance = p.portAt(p.index), p.balance()
	if checked == unchecked {
		return m
	}
	check, err := p.check(checked)
	if err != nil {
		p.Warn(p.key(checkIndexName), err, "give the app a TCP or HTTP health check on one of the two ports; until then it is ignored")
		return m
	}
	m.Upstream.Check = check
	if check.Elsewhere {
		m.CheckPort = p.portAt(checked)
	}
	return m
}

func (a *app) portAt(index int) address.Port {
	if a.notMarathon {
		return address.Port{}
	}
	return address.Port{Label: "index." + strconv.Itoa(index)}
}

func (p *port) balance() routing.Balance {
	switch l := p.label("BALANCE"); l.value {
	case "", "roundrobin", "static-rr":
	case "leastconn":
		p.Warn(l.key, errors.New("the less busy of two tasks that are picked at random is chosen, not the least busy of all"), "write roundrobin, if the load must be even")
		return routing.LeastRequest
	case "random":
		return routing.Random
	case "source":
		return routing.ByClientIP
	default:
		p.Warn(l.key, fmt.Errorf("balancing by %.80q is not supported", l.value), "write roundrobin, leastconn, random or source; until then it is roundrobin")
	}
	return routing.RoundRobin
}

func (p *port) checkedIndex() int {
	l := p.label(checkIndexName)
	if !l.isSet() {
		return unchecked
	}
	index, err := strconv.Atoi(l.value)
	if err != nil || index < 0 || index >= len(p.declared) || p.declared[index].UDP {
		p.Warn(l.key, fmt.Errorf("%.80q is not the index of a TCP port", l.value), "count the ports from 0; until then it is ignored")
		return unchecked
	}
	return index
}

// check returns an Envoy check that repeats Marathon's check of this port, or else of the checked one.
func (p *port) check(checked int) (routing.Check, error) {
	model := cmp.Or(p.Check, p.declared[checked].Check)
	if model.Protocol == "" {
		return routing.Check{}, fmt.Errorf("there is no health check to repeat on port %d", checked)
	}
	// The defaults are Marathon's.
	check := routing.Check{
		Type: routing.TCPCheck, Elsewhere: checked != p.index,
		Interval: cmp.Or(model.Interval, time.Minute), Timeout: cmp.Or(model.Timeout, 20*time.Second),
	}
	if p.http && strings.Contains(model.Protocol, "HTTP") {
		check.Type, check.Path, check.AcceptRedirects = routing.HTTPCheck, "/"+strings.TrimPrefix(model.Path, "/"), true
		if strings.HasSuffix(model.Protocol, "HTTPS") {
			check.TLS = routing.CheckOverTLS
		}
	}
	return check, routing.Upstream{Check: check}.Validate()
}
