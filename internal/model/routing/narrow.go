package routing

import (
	"net/netip"
	"reflect"
	"slices"
)

// Narrows reports whether the access rules among some steps may refuse a request that earlier steps
// admitted. Neither list may have a [Use].
func Narrows(earlier, steps []Step) bool {
	return len(StepsOf[Refuse](earlier)) == 0 && slices.ContainsFunc(steps, func(step Step) bool { return !admitsAll(step, earlier) })
}

// admitsAll reports whether a step admits whatever the earlier steps admit.
func admitsAll(step Step, earlier []Step) bool {
	switch kind := KindOf(step); {
	case kind.Role != Guard:
		return true
	case kind.AdmitsAll != nil:
		return kind.AdmitsAll(step, earlier)
	}
	return slices.ContainsFunc(earlier, func(other Step) bool { return reflect.DeepEqual(other, step) })
}

// Refused returns the ranges of the clients that a list turns away.
func (s AllowIPs) Refused() []netip.Prefix {
	if s.Deny {
		return s.Ranges
	}
	return Complement(s.Ranges)
}

// ClientLimits returns a step that refuses the clients whom a rule never matches, if there are any.
func (r Rule) ClientLimits() []Step {
	var admitted []netip.Prefix
	for _, match := range r {
		var refused []netip.Prefix
		for _, c := range match {
			if c.Subject == ClientIP {
				refused = append(refused, AllowIPs{Ranges: c.Ranges, Deny: c.Not}.Refused()...)
			}
		}
		if refused == nil {
			return nil
		}
		admitted = append(admitted, Complement(refused)...)
	}
	if len(r) == 0 {
		return nil
	}
	return []Step{AllowIPs{Ranges: admitted}}
}
