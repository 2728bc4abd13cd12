package reports

import (
	"net/netip"
	"slices"
)

// destination is a target's service and instances, as the cache last gave them.
type destination struct {
	of      target
	service name
	// members are sorted by address.
	members []member
	// asOf is the number of the report for which it was last looked up.
	asOf uint64
}

type member struct {
	instanceKey
	// series is nil until the instance has been counted.
	series *series
}

func (s *store) destination(of target) *destination {
	d := s.destinations[of]
	if d == nil {
		d = &destination{of: of}
		s.destinations[of] = d
		s.refresh(d)
	}
	return d
}

// refresh adds the instances that are new. It keeps those that have left, whose last counts may be on their way.
func (s *store) refresh(d *destination) {
	current := s.destinationOf(d.of.Value())
	d.service, d.asOf = nameOf(current.Service), s.entered
	d.members = slices.DeleteFunc(d.members, func(m member) bool { return current.Instances[m.address] != "" })
	d.members = slices.Grow(d.members, len(current.Instances))
	for address, service := range current.Instances {
		d.members = append(d.members, member{instanceKey: instanceKey{nameOf(service), address}})
	}
	slices.SortFunc(d.members, func(a, b member) int { return a.address.Compare(b.address) })
}

// memberAt returns the instance of a destination that has an address, or nil. It asks the cache at most once for each report.
func (s *store) memberAt(d *destination, address netip.AddrPort) *member {
	i, found := slices.BinarySearchFunc(d.members, address, func(m member, address netip.AddrPort) int { return m.address.Compare(address) })
	switch {
	case found:
		return &d.members[i]
	case d.asOf == s.entered:
		return nil
	}
	s.refresh(d)
	return s.memberAt(d, address)
}

func (s *store) seriesOf(m *member) *series {
	if m.series == nil {
		m.series = s.instances[m.instanceKey]
	}
	if m.series == nil {
		m.series = &series{}
		s.instances[m.instanceKey] = m.series
	}
	return m.series
}
