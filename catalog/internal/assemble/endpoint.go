package assemble

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/merged"
)

const (
	restrictedReason = "muster.allow needs mTLS to tell callers apart, which this version lacks, so all inbound traffic is refused"
	meshOffReason    = "traffic between sidecars would be unencrypted, which needs --mesh plaintext"
)

var severity = []catalog.Health{catalog.Passing, catalog.Warning, catalog.Critical, catalog.Maintenance}

func (a *assembly) endpoint(m member, choice address.Choice, unreachable error) merged.Endpoint {
	worst := m.worstCondition()
	endpoint := merged.Endpoint{ID: m.ID, Node: m.Node.Name, Address: choice.Address, Health: worst.Health}
	switch {
	case m.proxy != nil:
		choice, unreachable = address.Choose(&m.proxy.Instance, a.Preference, address.Demand{})
		endpoint.SidecarAddress = choice.Address
	case m.settings.SidecarPort != 0:
		choice.Port = m.settings.SidecarPort
		endpoint.SidecarAddress = choice.Address
	}

	var dial []netip.AddrPort
	switch {
	case m.settings.Disabled:
		endpoint.Reason = "left out by muster.enable=false"
	case m.settings.Unusable != "":
		endpoint.Reason = fmt.Sprintf("tag %q cannot be read", m.settings.Unusable)
	case unreachable != nil:
		endpoint.Reason = unreachable.Error()
		a.instanceProblem(m.Instance, endpoint.Reason, "correct the registration; until then the instance gets no traffic")
	case choice.Port == 0:
		endpoint.Reason = "it is registered with port 0"
		// An instance that only calls others has no use for a port.
		if len(m.settings.Upstreams) == 0 || len(m.settings.Routes)+len(m.settings.TCPRoutes) > 0 {
			a.instanceProblem(m.Instance, endpoint.Reason, "register its port, or tag it muster.port=N, or muster.enable=false if it takes no traffic")
		}
	default:
		dial, endpoint.Reason = a.dialable(m.Instance, choice.Address, a.Policy.Check)
	}
	if len(dial) == 0 {
		return endpoint
	}

	weight := m.weight(worst.Health)
	if endpoint.Reason = a.withheld(m, worst, weight); endpoint.Reason != "" {
		return endpoint
	}
	endpoint.Dial, endpoint.Weight, endpoint.Reason = dial, weight, choice.Reason
	if m.hasInboundSidecar() {
		endpoint.Reason += ", through its sidecar at " + choice.String()
	}
	if worst.Health == catalog.Warning {
		endpoint.Reason += "; " + worst.Reason
	}
	return endpoint
}

// withheld says why an instance with a good address gets no traffic, if that is so.
func (a *assembly) withheld(m member, worst catalog.Condition, weight uint32) string {
	switch {
	case a.restricted:
		return restrictedReason
	case a.result.Meshed && !m.hasInboundSidecar():
		return "it has no inbound sidecar, and a service that has some is dialled only through them"
	case a.result.Meshed && !a.PlaintextMesh:
		return meshOffReason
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
			meanwhile := "the last answer stays in use"
			if len(ips) == 0 {
				meanwhile = "it is not dialled"
			}
			a.instanceProblem(instance, whyNot, "check the name and the DNS server; until then "+meanwhile)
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
	return dial, whyNot
}

func (m member) worstCondition() catalog.Condition {
	worst := catalog.Condition{Health: catalog.Passing}
	consider := func(conditions []catalog.Condition, prefix string) {
		for _, condition := range conditions {
			if !slices.Contains(severity, condition.Health) {
				condition.Health = catalog.Critical
			}
			if slices.Index(severity, condition.Health) > slices.Index(severity, worst.Health) {
				worst = catalog.Condition{Health: condition.Health, Reason: prefix + cmp.Or(condition.Reason, "its health is "+string(condition.Health))}
			}
		}
	}
	consider(m.Conditions, "")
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

// dropSharedAddresses lets each address count once: gRPC clients reject a list with a repeat.
func dropSharedAddresses(endpoints []merged.Endpoint) {
	holders := make(map[netip.AddrPort]string, len(endpoints))
	for i := range endpoints {
		endpoint := &endpoints[i]
		var own []netip.AddrPort
		holder := ""
		for _, target := range endpoint.Dial {
			if id, taken := holders[target]; taken {
				holder = id
				continue
			}
			holders[target] = endpoint.ID
			own = append(own, target)
		}
		if len(own) == 0 && len(endpoint.Dial) > 0 {
			endpoint.Weight, endpoint.Reason = 0, fmt.Sprintf("it has the same address as instance %s, which gets the traffic", holder)
		}
		endpoint.Dial = own
	}
}
