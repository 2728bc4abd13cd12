package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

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
	if l := f.first(labelPort, labelBackend); l.value != "" && f.App == nil && f.segment == "" {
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
