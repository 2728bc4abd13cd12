package assemble

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/merged"
)

// addTransparent adds what transparent mode asks of a sidecar that has its inbound listener.
func (d *sidecarDraft) addTransparent(proxy *catalog.Proxy) {
	if in := d.sidecar.Inbound; in != nil {
		in.Redirected, in.Permissive = proxy.Transparent != nil || proxy.Permissive, proxy.Permissive && d.mayBePermissive(in)
	}
	asked := proxy.Transparent
	if asked == nil {
		return
	}
	bind, ok := d.bind("the outbound listener", cmp.Or(asked.Bind.Host, localhost), cmp.Or(asked.Bind.Port, catalog.DefaultOutboundPort), d.ownApp())
	if !ok {
		return
	}
	d.sidecar.Transparent = &merged.Transparent{Bind: bind, Defaults: merged.UpstreamOf(asked.Defaults, bind, !d.PlaintextMesh)}
	for _, upstream := range asked.Upstreams {
		d.sidecar.Transparent.Upstreams = append(d.sidecar.Transparent.Upstreams, merged.VirtualUpstream{
			Upstream: merged.UpstreamOf(upstream.Upstream, bind, !d.PlaintextMesh), Listed: upstream.Listed, Refused: upstream.Refused,
		})
	}
}

// mayBePermissive reports whether an inbound listener can take plain connections, and adds the problem if it cannot.
func (d *sidecarDraft) mayBePermissive(in *merged.Inbound) bool {
	const meanwhile = "; until then callers outside the mesh are refused"
	switch {
	case in.Callers.Refusal != "":
	case in.Callers.Listed:
		d.instanceProblem(d.member.Instance, "permissive mTLS would let in callers that muster.allow does not list", "remove one of the two"+meanwhile)
	case in.App.Port() == in.Bind.Port():
		d.instanceProblem(d.member.Instance, "permissive mTLS tells callers apart by port, and the application has the sidecar's own port",
			"give the sidecar another"+meanwhile)
	default:
		return true
	}
	return false
}

// addMeshAddresses adds the IPs by which transparent sidecars reach the service. A member counts whatever its health, since
// the members of a cluster may have to reach each other before they pass.
func (a *assembly) addMeshAddresses() {
	for _, m := range a.instances {
		if m.inConnect() && !m.settings.Disabled {
			a.result.MeshAddresses = append(a.result.MeshAddresses, a.meshAddresses(m)...)
		}
	}
	slices.SortFunc(a.result.MeshAddresses, merged.MeshAddress.Compare)
	sameIP := func(x, y merged.MeshAddress) bool { return x.IP == y.IP }
	a.result.MeshAddresses = slices.Clone(slices.CompactFunc(a.result.MeshAddresses, sameIP))
}

func (a *assembly) meshAddresses(m member) (all []merged.MeshAddress) {
	registration := m.Instance
	if m.proxy != nil {
		registration = &m.proxy.Instance
	}
	if ip, ok := address.ParseIP(registration.TaggedAddresses[catalog.AssignedVirtualTag].Host); ok {
		all = append(all, assignedVirtual(ip, registration))
	}
	claim := func(claimed merged.MeshAddress, port uint16) {
		err := a.Policy.Check(netip.AddrPortFrom(claimed.IP, port))
		if merged.VirtualRange.Contains(claimed.IP) {
			err = fmt.Errorf("%s is among the virtual IPs that Consul assigns", claimed.IP)
		}
		if err != nil {
			a.instanceProblem(registration, "address refused for transparent callers: "+err.Error(), "register another; until then it does not lead here")
			return
		}
		all = append(all, claimed)
	}
	if chosen := registration.TaggedAddresses[catalog.ChosenVirtualTag]; chosen.Host != "" {
		if ip, ok := address.ParseIP(chosen.Host); ok {
			claim(merged.MeshAddress{IP: ip, Kind: merged.ChosenVirtual}, chosen.Port)
		}
	}
	if m.proxy != nil && m.proxy.DialedDirectly {
		dialled := a.locate(m).dialled
		if ip, ok := address.ParseIP(dialled.Host); ok {
			claim(merged.MeshAddress{IP: ip, Kind: merged.Direct, Sequence: registration.Sequence}, dialled.Port)
		}
	}
	return all
}

// assignedVirtual returns a virtual IP that Consul has put on a registration.
func assignedVirtual(ip netip.Addr, registration *catalog.Instance) merged.MeshAddress {
	if slices.ContainsFunc(registration.Conditions, func(c catalog.Condition) bool { return c.Kind == catalog.ConditionHeld }) {
		return merged.MeshAddress{IP: ip, Kind: merged.FormerVirtual}
	}
	return merged.MeshAddress{IP: ip, Kind: merged.AssignedVirtual}
}
