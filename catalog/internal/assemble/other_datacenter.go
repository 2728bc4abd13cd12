package assemble

import "github.com/muster/muster/internal/model/merged"

// otherDatacenterService assembles a service of another datacenter, which is only dialled from here. Its
// sidecars and routes are for the servers there, whatever its tags say.
func otherDatacenterService(input Input, rules Rules) *merged.Service {
	rules.Preference.Tagged, rules.Fleets, rules.BuiltInCA = "wan", nil, false
	a := newDraft(input, rules).read(input)
	a.agree([]*assembly{a})
	// The mistakes in its tags are for the servers there to report.
	a.result.Problems = nil
	a.addIdentities()
	for _, m := range a.instances {
		a.result.Endpoints = append(a.result.Endpoints, a.endpoint(m, a.locate(m)))
	}
	a.finishEndpoints(a.result.Endpoints)
	all := a.result
	return &merged.Service{
		Name: all.Name, Source: all.Source, Protocol: all.Protocol, Meshed: all.Meshed, Identities: all.Identities,
		Check: all.Check, Endpoints: all.Endpoints, Problems: all.Problems,
	}
}

// subsets returns the subsets of Consul's traffic rules that the member is in. They are the proxy's where there is one,
// since Consul's filters test that registration.
func (m member) subsets() []string {
	if m.proxy != nil {
		return m.proxy.Subsets
	}
	return m.Subsets
}
