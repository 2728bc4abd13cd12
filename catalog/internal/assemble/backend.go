package assemble

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// backendMember is an instance, and the terms on which it is in a backend.
type backendMember struct {
	member     *member
	membership *dialect.Membership
}

func (r *dialectReading) membersByBackend() map[routing.Name][]backendMember {
	members := map[routing.Name][]backendMember{}
	for _, m := range r.membersOrDefault() {
		if m.settings.Disabled {
			continue
		}
		memberships := r.of(m).Memberships
		for i := range memberships {
			name := memberships[i].Name
			members[name] = append(members[name], backendMember{&m, &memberships[i]})
		}
	}
	return members
}

// addBackend gives a backend the service's instances that are in it.
func (r *dialectReading) addBackend(definition routing.Backend, members []backendMember) {
	definition.Upstream.Check = r.limitCheck(definition.Upstream.Check)
	backend := merged.Backend{Fleet: r.fleet, Backend: definition}
	ofInstances := false
	for _, each := range members {
		m, membership := *each.member, *each.membership
		switch {
		case membership.Independent:
			server := r.fixedEndpoint(m, membership, definition.Upstream.Check)
			server.Independent = true
			backend.Endpoints = append(backend.Endpoints, server)
		case len(r.instances) == 0:
		case membership.Fixed != catalog.Address{}:
			backend.Endpoints = append(backend.Endpoints, r.relocatedEndpoint(m, membership, definition.Upstream.Check))
		default:
			backend.Endpoints = append(backend.Endpoints, r.backendEndpoint(m, membership, definition.Upstream.Check))
			backend.Meshed, ofInstances = backend.Meshed || membership.ThroughSidecar, true
		}
	}
	if ofInstances {
		backend.Upstream.Check = cmp.Or(backend.Upstream.Check, r.result.Check)
	}
	if tls := &backend.Upstream.TLS; tls.Enabled && definition.Name.Dialect == string(fleet.Traefik) {
		tls.ServerName = cmp.Or(tls.ServerName, commonFixedHost(members))
	}
	r.finishEndpoints(backend.Endpoints)
	r.result.Backends = append(r.result.Backends, backend)
}

// commonFixedHost returns the host that the tags of all members give, or "". A cluster has one server name for all.
func commonFixedHost(members []backendMember) string {
	if len(members) == 0 || slices.ContainsFunc(members, func(m backendMember) bool { return m.membership.Fixed.Host != members[0].membership.Fixed.Host }) {
		return ""
	}
	return strings.TrimSuffix(members[0].membership.Fixed.Host, ".")
}

// fixedEndpoint returns the endpoint for an address that tags give.
func (a *assembly) fixedEndpoint(m member, membership dialect.Membership, check routing.Check) merged.Endpoint {
	pair := membership.Fixed
	endpoint := merged.Endpoint{ID: m.ID, Node: m.Node.Name, Source: a.Source, Address: pair, Health: catalog.Passing, Weight: 1}
	if pair.Port == 0 || !address.IsHost(pair.Host) {
		endpoint.Reason = fmt.Sprintf("address %q cannot be dialled", pair)
		a.serviceProblem("backend "+membership.Name.Name+": "+endpoint.Reason, "correct its tags")
		return endpoint
	}
	endpoint.Dial, endpoint.Reason = a.dialable(m.Instance, pair, a.Policy.Check)
	if endpoint.Serving() {
		endpoint.Reason = "address from its tags"
	}
	if check.Type != "" {
		endpoint.Check = catalog.Address{Host: pair.Host, Port: cmp.Or(membership.CheckPort.Number, pair.Port)}
		if targets, whyNot := a.dialable(m.Instance, endpoint.Check, a.Policy.Check); len(targets) == 0 && endpoint.Serving() {
			endpoint.Dial, endpoint.Reason = nil, "it cannot be checked: "+whyNot
		}
	}
	return endpoint
}

// relocatedEndpoint returns the endpoint of an instance that is dialled at an address from its tags. Only the address
// is replaced: its registration, health and weight count as for any other.
func (a *assembly) relocatedEndpoint(m member, membership dialect.Membership, check routing.Check) merged.Endpoint {
	membership.IPIndex = 0
	m, _ = m.inBackend(membership, check) // Only a sidecar or an IP index can fail, and it has neither.
	worst := m.worstCondition(check.Type != "" && m.settings.Check.IgnoreCatalog)
	endpoint := merged.Endpoint{ID: m.ID, Node: m.Node.Name, Source: a.Source, Address: membership.Fixed}
	endpoint.Reason = cmp.Or(m.exclusion(worst), a.whyNoTraffic(m, worst))
	if endpoint.Reason == "" {
		endpoint = a.fixedEndpoint(m, membership, check)
		endpoint.Weight = m.weight(worst.Health)
	}
	endpoint.Part, endpoint.Health, endpoint.Unenforceable = a.part, worst.Health, a.isUnenforceable(m)
	a.markSteering(m, &endpoint)
	return m.markUnseen(endpoint)
}

// backendEndpoint returns an instance's endpoint in a backend. It is dialled where the tags' own tool would dial it,
// which bypasses the instance's sidecar unless the tags say otherwise.
func (a *assembly) backendEndpoint(m member, membership dialect.Membership, check routing.Check) merged.Endpoint {
	m, err := m.inBackend(membership, check)
	where := a.locate(m)
	where.err = cmp.Or(err, where.err)
	e, worst := a.startEndpoint(m, where, check.Type != "" || a.isChecked(m))
	e.Fraction, e.Reason = membership.Fraction, cmp.Or(e.Reason, a.whyNoTraffic(m, worst))
	if e.Serving() && membership.NeedsPassingCheck && m.NoPassingCheck {
		e.Reason = cmp.Or(e.Reason, "its tags' tool wants a check of the service that passes, and it has none")
		// A check that fails shows in its health. The lack of any would show nowhere.
		if !slices.ContainsFunc(m.Conditions, func(c catalog.Condition) bool { return c.OwnCheck }) {
			cause := "it has no health check, so the routes of its " + membership.Name.Dialect + " tags send it no traffic"
			a.instanceProblem(m.Instance, cause, "register a check with the service")
		}
	}
	return m.completeEndpoint(e, describeServing(e, where, worst))
}

// inBackend returns the member with the native settings that mean what a membership does.
func (m member) inBackend(membership dialect.Membership, check routing.Check) (_ member, err error) {
	settings := *m.settings
	settings.Address.Mode = cmp.Or(membership.Address.Mode, settings.Address.Mode)
	if membership.Address.Port.IsSet() {
		settings.Address.Port, settings.Address.PortDialect = membership.Address.Port, membership.Name.Dialect
	}
	settings.Address.UDP = membership.Address.UDP
	// A port of 0 is a mistake here, whatever else the instance is for.
	settings.Upstreams = nil
	if membership.Weight != nil {
		settings.Weight = new(uint16(min(*membership.Weight, math.MaxUint16))) //nolint:gosec // It is clamped.
	}
	if check.Type != "" {
		settings.Check.Address = address.Demand{Port: membership.CheckPort, PortDialect: membership.Name.Dialect}
	}
	if !membership.ThroughSidecar {
		m.proxy, settings.SidecarPort = nil, address.Port{}
	} else if !m.inMesh() {
		err = fmt.Errorf("backend %s is to be dialled through a sidecar, and it has none", membership.Name.Name)
	}
	m.settings = &settings
	if membership.IPIndex != 0 && m.Driver != nil {
		if membership.IPIndex < 0 || membership.IPIndex >= len(m.DriverIPs) {
			return m, fmt.Errorf("backend %s asks for its IP number %d, counted from 0, and it has %d", membership.Name.Name, membership.IPIndex, len(m.DriverIPs))
		}
		m.Instance = withDriverIP(*m.Instance, m.DriverIPs[membership.IPIndex])
	}
	return m, err
}

func withDriverIP(instance catalog.Instance, ip string) *catalog.Instance {
	pair := catalog.Address{Host: ip, Port: instance.Driver.Port}
	if instance.Address == *instance.Driver {
		instance.Address = pair
	}
	instance.Driver = &pair
	return &instance
}

// namesItsPort reports whether another tool's tags give an instance a port that it did not register.
func (a *assembly) namesItsPort(m member) bool {
	return slices.ContainsFunc(a.result.Backends, func(b merged.Backend) bool {
		return slices.ContainsFunc(b.Endpoints, func(e merged.Endpoint) bool { return e.ID == m.ID && e.Address.Port != 0 })
	})
}
