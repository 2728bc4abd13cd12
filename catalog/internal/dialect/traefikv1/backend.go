package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

func (f *frontend) joinBackend() routing.Name {
	var m dialect.Membership
	m.Upstream = routing.Upstream{HostIsAddress: !f.flag(labelKeepHost, true), Balance: f.balance(), Ejection: f.ejection()}
	m.Name = routing.Name{Dialect: dialectName, Name: f.backendName()}
	m.Steps = slices.Concat(f.sticky(m.Name.Name), f.maxConn())
	m.Upstream.Check, m.CheckPort = f.check()
	if weight := f.first(labelOldWeight, labelWeight); weight.value != "" {
		m.Weight = new(uint32(max(1, f.number(weight.name, 0, math.MaxUint16)))) //nolint:gosec // Its range is checked.
	}
	if f.App != nil && f.tags.Traefik.ForceTaskHostname {
		m.Address.Mode = catalog.AddressHost
	}
	for _, set := range []func(*dialect.Membership) (label, error){f.setPort, f.setIPIndex, f.setProtocol} {
		if l, err := set(&m); err != nil {
			f.report(l, err, "correct the label; until then the instances get no traffic from this route")
			m.Weight = new(uint32(0))
		}
	}
	if l := f.first(labelPort, labelBackend); l.value != "" && f.App == nil && f.Container == nil && f.segment == "" {
		f.warn(l, errors.New("it counts here, though Traefik's Consul provider passed over it"), "remove it, unless it is meant to count")
	}
	f.join(m)
	return m.Name
}

func (f *frontend) join(m dialect.Membership) {
	if !slices.ContainsFunc(f.reading.Memberships, func(other dialect.Membership) bool { return reflect.DeepEqual(m, other) }) {
		f.reading.Memberships = append(f.reading.Memberships, m)
	}
}

// backendName returns the name of the frontend's backend. An app's own backend is apart from the named ones, as in
// Traefik: a label joins that of /shop/web only as /shop/web or -shop-web.
func (f *frontend) backendName() string {
	name := f.text(labelBackend)
	switch {
	case name != "" && f.App != nil && strings.ContainsAny(name[:1], "/-"):
		name = "app." + Normalize(name)
	case name != "":
		name = cmp.Or(Normalize(name), name)
	default:
		name = f.Service.Name
		if f.App != nil {
			name = "app." + name
		}
		if f.segment != "" {
			name += "-service-" + Normalize(f.segment)
		}
	}
	// The Host header is a pool's setting here, and each further frontend may have its own.
	if f.further != "" && f.flag(labelKeepHost, true) != f.frontend(scope{}).flag(labelKeepHost, true) {
		name += "." + f.further
	}
	return name
}

// setPort sets the port from its label. An app's port is asked for by its index, so that the number is that of the
// chosen network.
func (f *frontend) setPort(m *dialect.Membership) (label, error) {
	l := f.first(labelPort, labelPortName, labelPortIndex)
	switch {
	case l.name == labelPort && l.value != "":
		number, err := l.number(1, math.MaxUint16)
		m.Address.Port.Number = uint16(number) //nolint:gosec // Its range is checked.
		return l, err
	case l.name == labelPortName && l.value != "":
		m.Address.Port = address.Port{Label: l.value}
		return l, nil
	case f.App == nil:
		if l.value != "" && l.value != "0" {
			f.warn(l, errors.New("only Marathon apps have a list of ports, so it is ignored"), "remove it, or use the port label")
		}
		return l, nil
	}
	l.key = cmp.Or(l.key, f.prefix+"."+labelPortIndex+defaultMark)
	if len(f.App.Ports) == 0 {
		return l, errors.New("the app declares no port, and has no port label")
	}
	index, err := l.number(0, int64(len(f.App.Ports)-1))
	if err != nil {
		return l, fmt.Errorf("the index is not that of one of the app's ports: %w", err)
	}
	if f.App.Ports[index].UDP {
		return l, fmt.Errorf("port %d of the app is for UDP", index)
	}
	m.Address.Port = address.Port{Label: "index." + strconv.FormatInt(index, 10)}
	return l, nil
}

func (f *frontend) setIPIndex(m *dialect.Membership) (label, error) {
	l := f.labels[labelIPIndex]
	index, err := l.number(0, math.MaxUint8)
	if m.Address.Mode != catalog.AddressHost {
		m.IPIndex = int(index)
	}
	return l, err
}

func (f *frontend) setProtocol(m *dialect.Membership) (label, error) {
	l := f.labels[labelProtocol]
	switch strings.ToLower(l.value) {
	case "", "http", "ws":
	case "https", "wss":
		m.Upstream.TLS.Enabled = true
		f.warn(l, errors.New("the certificate must be valid for the request's host, where Traefik verified the instance's address, or nothing"),
			"give the certificate that name, and its authority as the gateway's upstream_ca_file")
	case "h2c":
		m.Upstream.Protocol = catalog.HTTP2
	default:
		return l, fmt.Errorf("%.80q is none of http, https and h2c", l.value)
	}
	return l, nil
}

func (f *frontend) balance() routing.Balance {
	switch l := f.first(labelMethod, labelOldMethod); strings.ToLower(l.value) {
	case "", "wrr":
	case "drr":
		f.warn(l, errors.New("drr is approximated: instances with fewer open requests are preferred, whatever their errors"), "use wrr, with a health check")
		return routing.LeastRequest
	default:
		f.ignore(l, fmt.Errorf("%.80q is neither wrr nor drr", l.value))
	}
	return routing.RoundRobin
}

var notInCookieName = regexp.MustCompile("[^A-Za-z0-9!#$%&'*+.^`|~-]")

func (f *frontend) sticky(backend string) []routing.Step {
	var step routing.Sticky
	switch {
	case f.flag(labelSticky, false):
		// By default each backend has its own name, since several may share a host.
		own := fmt.Sprintf("_%05x", crc32.ChecksumIEEE([]byte(backend))>>12)
		step.Cookie = cmp.Or(notInCookieName.ReplaceAllString(f.text(labelCookieName), "_"), own)
		step.Secure = f.flag(labelCookieSecure, false)
		sameSite := f.labels[labelCookieSameSite]
		step.SameSite = SameSite[strings.ToLower(sameSite.value)]
		if step.SameSite == "" && sameSite.value != "" {
			f.ignore(sameSite, fmt.Errorf("%.80q is none of lax, strict and none", sameSite.value))
		}
	case f.flag(labelOldSticky, false):
		step.Cookie = "_TRAEFIK_BACKEND"
	default:
		return nil
	}
	if err := routing.ValidateSteps(step); err != nil {
		f.ignore(f.labels[labelCookieName], err)
		return nil
	}
	f.warn(f.first(labelSticky, labelOldSticky), ErrStickyCookie, StickyCookieFix)
	return []routing.Step{step}
}

func (f *frontend) maxConn() []routing.Step {
	amount := f.number(labelMaxConn, 1, math.MaxInt32)
	if amount == 0 {
		return nil
	}
	if per := f.labels[labelMaxConnPer]; per.value != "" && per.value != "request.host" {
		f.warn(per, fmt.Errorf("the limit of %d is for all requests to the backend together, not for each %.80q", amount, per.value),
			"raise backend.maxconn.amount to what the whole backend can take, and count by request.host")
	} else {
		f.warn(f.labels[labelMaxConn], errors.New("the limit is for all hosts together, and the rest get 503 in place of 429"), "set it to what the whole backend can take")
	}
	return []routing.Step{routing.LimitConcurrency{Max: uint32(amount)}} //nolint:gosec // Its range is checked.
}

var breakerTerm = regexp.MustCompile(`(NetworkErrorRatio\(\s*\)|ResponseCodeRatio\(\s*5\d\d\s*,[\d\s,]*\))\s*>=?\s*(\d*\.?\d+)`)

// ejection turns a circuit breaker's expression into outlier detection, by its first ratio of errors.
func (f *frontend) ejection() routing.Ejection {
	l := f.first(labelBreaker, labelOldBreaker)
	if l.value == "" {
		return routing.Ejection{}
	}
	term := breakerTerm.FindStringSubmatch(l.value)
	if term == nil {
		f.warn(l, errors.New("it is ignored, since Envoy can only eject instances for network errors and 5xx answers"),
			"use NetworkErrorRatio() > 0.5 or ResponseCodeRatio(500, 600, 0, 600) > 0.5")
		return routing.Ejection{}
	}
	ratio, _ := strconv.ParseFloat(term[2], 64) // One that is too large is infinite.
	if term[0] == l.value && (ratio > 1 || ratio == 1 && !strings.Contains(l.value, ">=")) {
		// It never holds, which is how a breaker is turned off.
		return routing.Ejection{}
	}
	ejection := routing.Ejection{Percent: uint32(min(max(math.Round(ratio*100), 1), 100)), NetworkOnly: strings.HasPrefix(term[1], "Network"), For: 10 * time.Second}
	f.warn(l, fmt.Errorf("it is approximated: an instance is set aside when %d%% of its requests fail, and the backend as a whole stays open", ejection.Percent),
		"remove it, and use a health check")
	return ejection
}

func (f *frontend) check() (routing.Check, address.Port) {
	path := f.labels[labelCheckPath]
	if path.value == "" {
		if l := f.first(labelCheckInterval, labelCheckPort, labelCheckScheme, labelCheckHost, labelCheckHeaders); l.value != "" {
			f.warn(l, errors.New("there is no check without a path"), "add backend.healthcheck.path")
		}
		return routing.Check{}, address.Port{}
	}
	port := address.Port{Number: uint16(f.number(labelCheckPort, 0, math.MaxUint16))} //nolint:gosec // Its range is checked.
	check := routing.Check{
		Type: routing.HTTPCheck, Path: "/" + strings.TrimPrefix(path.value, "/"), Host: f.text(labelCheckHost),
		Interval: 30 * time.Second, Timeout: 5 * time.Second, AcceptRedirects: true, Elsewhere: port.IsSet(),
	}
	if l := f.labels[labelCheckInterval]; l.value != "" {
		if interval, err := time.ParseDuration(l.value); err == nil && interval >= 100*time.Millisecond {
			check.Interval = interval
		} else {
			f.ignore(l, fmt.Errorf("%.80q is not a duration of 100ms or more, such as 10s", l.value))
		}
	}
	switch l := f.labels[labelCheckScheme]; strings.ToLower(l.value) {
	case "":
	case "http":
		check.TLS = routing.CheckInPlainText
	case "https":
		check.TLS = routing.CheckOverTLS
	default:
		f.ignore(l, fmt.Errorf("%.80q is neither http nor https", l.value))
	}
	for _, h := range f.headerList(f.labels[labelCheckHeaders]) {
		if strings.EqualFold(h.name, "host") {
			check.Host = cmp.Or(check.Host, h.value)
		} else {
			check.Headers += h.name + ": " + h.value + "\n"
		}
	}
	if err := (routing.Upstream{Check: check}).Validate(); err != nil {
		f.warn(path, err, "correct the backend.healthcheck labels; until then there is no check")
		return routing.Check{}, address.Port{}
	}
	return check, port
}
