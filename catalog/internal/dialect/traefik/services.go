package traefik

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
)

const noTerminationDelay = "Envoy keeps a half-closed connection until the other side closes too"

// readHTTPBalancer reads what an HTTP service's load balancer says of all its servers, and the port of their check.
func readHTTPBalancer(o *option) (u routing.Upstream, checkPort address.Port) {
	u.HostIsAddress = !o.at("passhostheader").flag(true)
	u.Balance = readStrategy(o.at("strategy"))
	u.Check, checkPort = readHTTPCheck(o.at("healthcheck"))
	u.Ejection = readPassiveCheck(o.at("passivehealthcheck"))
	// Envoy holds no response back.
	o.accept("responseforwarding")
	return u, checkPort
}

// readTCPBalancer is the same for a TCP service.
func readTCPBalancer(o *option) (u routing.Upstream, checkPort address.Port) {
	u.ProxyProtocol = proxyProtocol(o.at("proxyprotocol"))
	u.Check, checkPort = readTCPCheck(o.at("healthcheck"))
	o.at("terminationdelay").ignore(noTerminationDelay, "remove the tag")
	return u, checkPort
}

// proxyProtocol returns the version that an option asks for, or 0.
func proxyProtocol(o *option) uint8 {
	if !o.enabled() {
		return 0
	}
	return cmp.Or(natural[uint8](o.at("version"), 2), 2)
}

func (in *instance) addHTTPService(o *option, s section) {
	balancer := o.at("loadbalancer")
	server := balancer.at("server")
	m := in.membership(o, s)
	m.Upstream, m.CheckPort = readHTTPBalancer(balancer)
	if weight := server.at("weight"); weight.given {
		m.Weight = new(uint32(natural[uint16](weight, math.MaxUint16)))
	}

	middlewares := o.at("middlewares")
	m.Steps = s.uses(middlewares)
	if middlewares.failed {
		m.Steps = refusal(middlewares.key)
	}
	m.Steps = append(m.Steps, readSticky(balancer.at("sticky"), o.name)...)

	scheme, preservesPath := server.at("scheme").text(), server.at("preservepath").flag(false)
	if target := server.at("url"); target.text() != "" {
		url, err := routing.ParseURL(target.value)
		if err == nil && (scheme != "" || m.Address.Port.IsSet()) {
			err = errors.New("it cannot be combined with a port or a scheme")
		}
		if err != nil {
			target.fail(err, "correct the tag")
		} else {
			m.Fixed, m.ThroughSidecar, scheme = url.Address, false, url.Scheme
			if preservesPath && strings.Trim(url.Path, "/") != "" {
				m.Steps = append(m.Steps, routing.AddPrefix{Prefix: strings.TrimRight(url.Path, "/")})
			}
		}
	}
	switch strings.ToLower(scheme) {
	case "", "http":
	case "h2c":
		m.Upstream.Protocol = catalog.HTTP2
	case "https":
		m.Upstream.TLS.Enabled, m.Upstream.TLS.OffersHTTP2 = true, true
	default:
		server.at("scheme").fail(fmt.Errorf("%.40q is none of http, https and h2c", scheme), "correct the value")
	}
	m = in.addMembership(o, s, m)
	if verifiesNoStatedName(m.Upstream.TLS) && m.Fixed.Host == "" {
		server.warn(errors.New("the certificate must be valid for the request's host, where Traefik verifies the instance's address"), statedNameFix)
	}
}

const statedNameFix = "give the certificate that name, or the service a transport with a serverName"

func verifiesNoStatedName(tls routing.UpstreamTLS) bool {
	return tls.Enabled && !tls.SkipVerify && tls.ServerName == "" && tls.PeerURI == ""
}

func (in *instance) addTCPService(o *option, s section) {
	balancer := o.at("loadbalancer")
	m := in.membership(o, s)
	m.Upstream, m.CheckPort = readTCPBalancer(balancer)
	m.Upstream.TLS.Enabled = balancer.at("server").at("tls").flag(false)
	m = in.addMembership(o, s, m)
	if verifiesNoStatedName(m.Upstream.TLS) {
		balancer.at("server").at("tls").warn(
			fmt.Errorf("the certificate must be valid for the name %.80q, where Traefik verifies the instance's address", m.Name.Name), statedNameFix)
	}
}

func (in *instance) membership(service *option, s section) dialect.Membership {
	m := dialect.Membership{Backend: routing.Backend{Name: s.nameOf(service.name)}, IPIndex: in.ipIndex, ThroughSidecar: in.connect}
	if port := service.at("loadbalancer").at("server").at("port"); port.text() != "" {
		var err error
		if m.Address.Port, err = in.parsePort(port.value); err != nil {
			port.fail(err, "correct the value")
		}
	}
	return m
}

// addMembership adds the instance to a service, and returns the membership. The instance gets no traffic if it is not
// known where or how to reach it. Any other option that fails is left at its default.
func (in *instance) addMembership(service *option, s section, m dialect.Membership) dialect.Membership {
	balancer := service.at("loadbalancer")
	transport := s.transport(balancer.at("serverstransport"))
	if m.ThroughSidecar {
		m.Upstream.TLS, m.Address = routing.UpstreamTLS{}, address.Demand{}
	}
	m.Upstream, m.Steps = withTransport(m.Upstream, transport), append(m.Steps, transportSteps(transport)...)
	if err := routing.ValidateSteps(m.Steps...); err != nil {
		service.fail(err, "correct the service's tags")
		m.Steps = refusal(withoutValue(service.key))
	}
	service.finish()
	if server := balancer.at("server"); server.failedKey() != "" || transport.FailedKey != "" {
		m.Weight, m.Fixed = new(uint32(0)), catalog.Address{}
	}
	// A misspelt or misplaced list of middlewares may hold an access rule.
	if key := balancer.failedAccessKey(); key != "" {
		m.Steps = refusal(key)
	}
	for _, child := range service.children() {
		if key := child.failedKey(); key != "" && child != balancer {
			m.Steps = refusal(key)
		}
	}
	in.out.Memberships = append(in.out.Memberships, m)
	return m
}

// parsePort takes a number, or for Marathon index:N or name:X.
func (in *instance) parsePort(text string) (address.Port, error) {
	kind, which, _ := strings.Cut(text, ":")
	if app := in.subject.App; app != nil && (kind == "index" || kind == "name") {
		for i, port := range app.Ports {
			if index := strconv.Itoa(i); kind == "index" && which == index || kind == "name" && which == port.Name && which != "" {
				return address.Port{Label: "index." + index}, nil
			}
		}
		return address.Port{}, fmt.Errorf("%.40q is none of the app's %d ports", text, len(app.Ports))
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return address.Port{}, fmt.Errorf("%.40q is not a port from 1 to 65535", text)
	}
	return address.Port{Number: uint16(number)}, nil
}

func readStrategy(o *option) routing.Balance {
	switch strings.ToLower(o.text()) {
	case "", "wrr":
	case "p2c":
		return routing.LeastRequest
	case "hrw":
		return routing.ByClientIP
	case "leasttime":
		o.warn(errors.New("the instance with fewer open requests is chosen, since Envoy does not go by response times"), "write p2c, which means that")
		return routing.LeastRequest
	default:
		o.warn(fmt.Errorf("%.40q is none of wrr, p2c, hrw and leasttime", o.value), "correct the value; until then it is wrr")
	}
	return routing.RoundRobin
}

func readSticky(o *option, service string) []routing.Step {
	cookie := o.at("cookie")
	if !o.enabled() || !cookie.enabled() {
		return nil
	}
	// Envoy's cookie is always HttpOnly.
	cookie.at("httponly").flag(true)
	sum := sha256.Sum256([]byte(service))
	sticky := routing.Sticky{
		Cookie:   cmp.Or(cookie.at("name").text(), fmt.Sprintf("_%x", sum)[:6]),
		Path:     cookie.at("path").text(),
		Domain:   cookie.at("domain").text(),
		MaxAge:   time.Duration(natural[uint32](cookie.at("maxage"), math.MaxUint32)) * time.Second,
		Secure:   cookie.at("secure").flag(false),
		SameSite: traefikv1.SameSite[strings.ToLower(cookie.at("samesite").text())],
	}
	if err := routing.ValidateSteps(sticky); err != nil {
		cookie.warn(err, "correct the cookie's tags; until then clients are not kept on one instance")
		return nil
	}
	cookie.warn(traefikv1.ErrStickyCookie, traefikv1.StickyCookieFix)
	return []routing.Step{sticky}
}

func readHTTPCheck(o *option) (routing.Check, address.Port) {
	if !o.given {
		return routing.Check{}, address.Port{}
	}
	check := routing.Check{
		Type:   routing.HTTPCheck,
		Path:   withSlash(o.at("path").text()),
		Host:   o.at("hostname").text(),
		Method: strings.ToUpper(o.at("method").text()),
		Status: natural[uint16](o.at("status"), 599),
	}
	check.AcceptRedirects = check.Status == 0
	if follow := o.at("followredirects"); follow.flag(false) {
		follow.warn(errors.New("no redirect is followed, and one counts as a pass"), "check the path that the redirect leads to")
	}
	for _, header := range o.at("headers").children() {
		switch value := header.text(); {
		case strings.ContainsAny(value, "\r\n") || strings.ContainsAny(header.name, ":\r\n"):
			header.warn(errors.New("it is not a header"), "correct the tag; until then it is not sent")
		case strings.EqualFold(header.name, "host"):
			check.Host = cmp.Or(check.Host, value)
		default:
			check.Headers += header.name + ": " + value + "\n"
		}
	}
	if strings.EqualFold(o.at("mode").text(), "grpc") {
		check = routing.Check{Type: routing.GRPCCheck}
	}
	switch strings.ToLower(o.at("scheme").text()) {
	case "https":
		check.TLS = routing.CheckOverTLS
	case "http", "h2c":
		check.TLS = routing.CheckInPlainText
	}
	return finishCheck(o, check)
}

func readTCPCheck(o *option) (routing.Check, address.Port) {
	if !o.enabled() {
		return routing.Check{}, address.Port{}
	}
	return finishCheck(o, routing.Check{Type: routing.TCPCheck, Send: o.at("send").text(), Expect: o.at("expect").text()})
}

func finishCheck(o *option, check routing.Check) (routing.Check, address.Port) {
	check.Interval = cmp.Or(max(o.at("interval").duration(), 0), 30*time.Second)
	check.Timeout = cmp.Or(max(o.at("timeout").duration(), 0), 5*time.Second)
	check.UnhealthyInterval = max(o.at("unhealthyinterval").duration(), 0)
	port := address.Port{Number: natural[uint16](o.at("port"), math.MaxUint16)}
	check.Elsewhere = port.IsSet()
	if err := (routing.Upstream{Check: check}).Validate(); err != nil {
		o.warn(err, "correct the check's tags; until then Envoy makes none")
		return routing.Check{}, address.Port{}
	}
	return check, port
}

func readPassiveCheck(o *option) routing.Ejection {
	if !o.given {
		return routing.Ejection{}
	}
	ejection := routing.Ejection{
		Consecutive: max(natural[uint32](o.at("maxfailedattempts"), math.MaxUint32), 1),
		For:         cmp.Or(o.at("failurewindow").duration(), 10*time.Second),
	}
	if err := (routing.Upstream{Ejection: ejection}).Validate(); err != nil {
		o.warn(err, "correct the check's tags; until then no instance is set aside")
		return routing.Ejection{}
	}
	return ejection
}
