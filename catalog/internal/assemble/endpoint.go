package assemble

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// severity lists the health states from best to worst.
var severity = []catalog.Health{catalog.Passing, catalog.Warning, catalog.Critical, catalog.Maintenance}

// location is an instance's own pair, and the one that peers dial: its sidecar's, if it has one.
type location struct {
	own, dialled address.Choice
	// err says why there is none to dial.
	err error
}

func (a *assembly) locate(m member) (l location) {
	l.own, l.err = address.Choose(m.Instance, a.Preference, m.settings.Address)
	switch {
	case m.proxy != nil:
		l.dialled, l.err = address.Choose(&m.proxy.Instance, a.Preference, address.Demand{})
	case l.err == nil:
		l.dialled, l.err = l.own.WithPort(m.Instance, m.settings.SidecarPort, "muster.sidecar.port")
	}
	return l
}

// endpoint decides whether an instance gets its service's traffic, and records why.
func (a *assembly) endpoint(m member, l location) merged.Endpoint {
	if a.isOwnRegistration(m, l) {
		return merged.Endpoint{
			ID: m.ID, Node: m.Node.Name, Source: a.Source, Part: a.part, Address: l.own.Address, Health: m.worstCondition(false).Health,
			Own: true, Reason: "it is this Muster server, to which no proxy is sent",
		}
	}
	e, worst := a.startEndpoint(m, l, a.isChecked(m))
	e.Canary, e.Shares, e.Subsets = m.isCanary(), m.isCanary() && a.joinsMainPool(m), m.subsets()
	if a.result.Meshed && !m.inMesh() && !a.restricted {
		e.Reason = cmp.Or(e.Reason, "it has no inbound sidecar, and a service that has some is dialled only through them")
	}
	e.Reason = cmp.Or(e.Reason, a.whyNoTraffic(m, worst))
	if e.Canary && !e.Shares && !m.hasRoutes() {
		e.Reason = cmp.Or(e.Reason, idleCanaryReason)
	}
	return m.completeEndpoint(e, describeServing(e, l, worst)+m.passingConditions())
}

// isOwnRegistration reports whether an instance is this server, registered so that it can be found. One that asks for
// routes is not taken for that, so the policy refuses and reports it.
func (a *assembly) isOwnRegistration(m member, l location) bool {
	if l.err != nil || m.hasRoutes() || m.settings.Disabled || m.Unregistered {
		return false
	}
	ip, literal := address.ParseIP(l.dialled.Host)
	ips := []netip.Addr{ip}
	if !literal {
		ips = a.Resolve(l.dialled.Host).IPs
	}
	return slices.ContainsFunc(ips, func(ip netip.Addr) bool { return a.Policy.IsOwn(netip.AddrPortFrom(ip, l.dialled.Port)) })
}

// startEndpoint returns an instance's endpoint as far as its addresses decide it, and its worst condition. Until
// completeEndpoint, the endpoint has a Reason only if it is to get no traffic.
func (a *assembly) startEndpoint(m member, l location, checked bool) (merged.Endpoint, catalog.Condition) {
	worst := m.worstCondition(checked && m.settings.Check.IgnoreCatalog)
	e := merged.Endpoint{ID: m.ID, Node: m.Node.Name, Source: a.Source, Part: a.part, Address: l.own.Address}
	e.Health, e.Weight, e.Unenforceable = worst.Health, m.weight(worst.Health), a.isUnenforceable(m)
	e.Fault, e.CheckOutput = m.fault(worst), worst.Output
	a.markSteering(m, &e)
	if m.hasInboundSidecar() && l.err == nil {
		e.SidecarAddress = l.dialled.Address
	}
	e.Dial, e.Reason = a.reach(m, l, worst)
	if e.Serving() && checked {
		e.Reason = a.placeCheck(m, l, &e)
	}
	return e, worst
}

// fault says how a member with some worst condition is critical.
func (m member) fault(worst catalog.Condition) merged.Fault {
	switch {
	case m.settings.Disabled || worst.Health != catalog.Critical:
		return 0
	case m.Unregistered:
		return merged.Unregistered
	case worst.OwnCheck:
		return merged.FailsCheck
	}
	return merged.Down
}

// completeEndpoint takes the traffic from an endpoint that has a reason to get none, and describes any other.
func (m member) completeEndpoint(e merged.Endpoint, description string) merged.Endpoint {
	if e.Reason != "" {
		e.Dial, e.Weight, e.Fraction = nil, 0, 0
	}
	e.Reason = cmp.Or(e.Reason, description)
	return m.markUnseen(e)
}

// exclusion says why an instance is not dialled at any address, if that is so.
func (m member) exclusion(worst catalog.Condition) string {
	switch {
	case m.exceededLimit != "":
		return m.exceededLimit
	case m.settings.Disabled:
		return "left out by muster.enable=false"
	case m.Unregistered:
		return worst.Reason
	case m.settings.Unusable != "":
		return fmt.Sprintf("tag %q cannot be read", m.settings.Unusable)
	}
	return ""
}

// reach returns the IPs at which an instance can be dialled, or else why there are none.
func (a *assembly) reach(m member, l location, worst catalog.Condition) (dial []netip.AddrPort, whyNot string) {
	switch exclusion := m.exclusion(worst); {
	case exclusion != "":
		return nil, exclusion
	case l.err != nil:
		a.instanceProblem(m.Instance, l.err.Error(), "correct the registration; until then the instance gets no traffic")
		return nil, l.err.Error()
	case l.dialled.Port == 0:
		whyNot = address.WhyNoPort(m.Instance)
		// An instance that only calls others has no use for a port.
		if len(m.settings.Upstreams) == 0 && !a.namesItsPort(m) || m.hasRoutes() {
			a.instanceProblem(m.Instance, whyNot, "register its port, or tag it muster.port=N, or muster.enable=false if it takes no traffic")
		}
		return nil, whyNot
	}
	return a.dialable(m.Instance, l.dialled.Address, a.Policy.Check)
}

func describeServing(endpoint merged.Endpoint, l location, worst catalog.Condition) string {
	reason := l.dialled.Reason
	if endpoint.SidecarAddress.Port != 0 {
		reason += ", through its sidecar at " + endpoint.SidecarAddress.String()
	}
	if endpoint.Check.Port != 0 {
		reason += "; checked by Envoy at " + endpoint.Check.String()
	}
	if endpoint.Shares {
		reason += "; a canary with a share of the service's traffic"
	} else if endpoint.Canary {
		reason += "; a canary, for its own routes only"
	}
	if worst.Health == catalog.Warning {
		reason += "; " + worst.Reason
	}
	return reason
}

// passingConditions returns the reasons of the conditions that keep no traffic away, each after a semicolon.
func (m member) passingConditions() (text string) {
	for _, condition := range m.Conditions {
		if condition.Health == catalog.Passing && condition.Reason != "" && condition.Kind != catalog.ConditionHeld {
			text += "; " + condition.Reason
		}
	}
	return text
}

// whyNoTraffic says why an instance with a good address gets no traffic, if that is so.
func (a *assembly) whyNoTraffic(m member, worst catalog.Condition) string {
	switch weight := m.weight(worst.Health); {
	case a.whyNotInMesh(m) != "":
		return a.whyNotInMesh(m)
	case worst.Health != catalog.Passing && worst.Health != catalog.Warning:
		return worst.Reason
	case weight == 0 && worst.Health == catalog.Warning:
		return worst.Reason + ", and its weight in that state is 0"
	case weight == 0:
		return "its weight is 0"
	}
	return ""
}

// dialable returns the IPs of a pair that the policy allows, or else why there are none.
func (a *assembly) dialable(instance *catalog.Instance, pair catalog.Address, check func(netip.AddrPort) error) (dial []netip.AddrPort, whyNot string) {
	ip, literal := address.ParseIP(pair.Host)
	ips := []netip.Addr{ip}
	if !literal {
		answer := a.Resolve(pair.Host)
		ips, whyNot = answer.IPs, fmt.Sprintf("looking up %s", pair.Host)
		if answer.Failure != "" {
			whyNot = fmt.Sprintf("%s does not resolve: %s", pair.Host, answer.Failure)
			p := catalog.Problem{Cause: whyNot, Fix: "check the name and the DNS server; until then it is not dialled"}
			if len(ips) > 0 {
				p.Fix, p.Severity = "check the name and the DNS server; until then the last answer stays in use", catalog.SeverityWarning
			}
			a.reportOn(instance, p)
		}
	}
	for _, ip := range ips {
		target := netip.AddrPortFrom(ip, pair.Port)
		if err := check(target); err != nil {
			whyNot = "address refused: " + err.Error()
			a.instanceProblem(instance, whyNot, "register an address at which proxies may reach it")
			continue
		}
		dial = append(dial, target)
	}
	if len(dial) == 0 {
		return nil, whyNot
	}
	return dial, ""
}

// worstCondition returns the worst condition of the instance and its proxy. Those that only say that it is unseen do
// not count.
func (m member) worstCondition(ignoreOwnChecks bool) catalog.Condition {
	worst := catalog.Condition{Health: catalog.Passing}
	consider := func(conditions []catalog.Condition, prefix string) {
		for _, condition := range conditions {
			if condition.Unseen || condition.OwnCheck && ignoreOwnChecks || condition.OfSidecar && !m.hasInboundSidecar() {
				continue
			}
			if !slices.Contains(severity, condition.Health) {
				condition.Health = catalog.Critical
			}
			if slices.Index(severity, condition.Health) > slices.Index(severity, worst.Health) {
				worst = catalog.Condition{Health: condition.Health, Reason: prefix + cmp.Or(condition.Reason, "its health is "+string(condition.Health))}
				worst.OwnCheck, worst.Output = condition.OwnCheck, condition.Output
			}
		}
	}
	consider(m.Conditions, "")
	if m.Unregistered {
		consider([]catalog.Condition{{Health: catalog.Critical, Reason: "it is not registered"}}, "")
	}
	if m.proxy != nil {
		consider(m.proxy.Conditions, "its sidecar: ")
	}
	return worst
}

func (m member) weight(health catalog.Health) uint32 {
	registered := m.Weights
	// Consul does not copy an instance's weights to its sidecar, so either may hold them.
	if m.proxy != nil && m.proxy.Weights != nil {
		registered = m.proxy.Weights
	}
	passing, warning := uint32(1), uint32(1)
	if registered != nil {
		passing, warning = uint32(registered.Passing), uint32(registered.Warning)
	}
	if m.settings.Weight != nil {
		// The warning weight keeps its proportion, rounded up so that it does not reach 0 by that.
		tagged, base := uint32(*m.settings.Weight), max(passing, 1)
		passing, warning = tagged, min((warning*tagged+base-1)/base, 65535)
	}
	if health == catalog.Warning {
		return warning
	}
	return passing
}

// maxCheckTimeout bounds how long a hung instance can keep a proxy waiting. Until a new cluster's
// first checks are over, Envoy neither starts nor takes an update of any other cluster.
const maxCheckTimeout = 5 * time.Second

// limitCheck shortens a check's timeout to the limit, whichever tool's tags asked for it.
func (a *assembly) limitCheck(check routing.Check) routing.Check {
	if check.Timeout > maxCheckTimeout {
		a.report(problem.Warning(problem.Service(a.Service.Name), a.Source,
			fmt.Sprintf("its health check has a timeout of %s, and the limit is %s, since a proxy's other services wait for a first check", check.Timeout, maxCheckTimeout),
			fmt.Sprintf("set a shorter one, or leave a slow check to the catalog; until then the timeout is %s", maxCheckTimeout)))
		check.Timeout = maxCheckTimeout
	}
	return check
}

// isChecked reports whether Envoy checks the instance. One that has no check tags is left to its
// catalog, even beside others that have some.
func (a *assembly) isChecked(m member) bool {
	return m.settings.Check.Type != "" && a.result.Check.Type != ""
}

// placeCheck sets the address at which Envoy checks an instance, or says why it cannot be checked.
func (a *assembly) placeCheck(m member, l location, endpoint *merged.Endpoint) (whyNot string) {
	demand := m.settings.Check.Address
	place, err := l.dialled, error(nil)
	switch {
	case demand.Mode != "":
		place, err = address.ChooseForCheck(m.Instance, demand)
	case demand.Port.IsSet():
		place, err = l.own.WithPort(m.Instance, demand.Port, demand.PortOrigin("muster.check.port"))
	}
	if err == nil && place.Port == 0 {
		err = fmt.Errorf("it has no port on %s: set muster.check.port", place.Host)
	}
	if err != nil {
		whyNot = "it cannot be checked: " + err.Error()
		a.instanceProblem(m.Instance, whyNot, "correct its muster.check.* tags; until then the instance gets no traffic")
		return whyNot
	}
	endpoint.Check = place.Address
	targets, whyNot := a.dialable(m.Instance, place.Address, a.Policy.Check)
	if len(targets) == 0 {
		return "it cannot be checked: " + whyNot
	}
	// Each IP of a host name is checked on itself.
	if place.Host != l.dialled.Host {
		endpoint.CheckIP = targets[0].Addr()
	}
	return ""
}

func describeCheck(check routing.Check) string {
	text := fmt.Sprintf("%s %s every %s within %s", check.Type, check.Path, check.Interval, check.Timeout)
	if check.Elsewhere {
		text += " on a port of its own"
	}
	return text
}
