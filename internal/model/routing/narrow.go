package routing

import (
	"net/netip"
	"reflect"
	"slices"
)

// Narrows reports whether the access rules among some steps may refuse a request that earlier steps
// admitted. Neither list may have a [Use].
func Narrows(earlier, steps []Step) bool {
	return len(StepsOf[Refuse](earlier)) == 0 && slices.ContainsFunc(steps, func(step Step) bool { return !follows(step, earlier) })
}

// follows reports whether a step admits whatever the earlier steps admit.
func follows(step Step, earlier []Step) bool {
	switch s := step.(type) {
	case Refuse:
		return false
	case AllowIPs:
		var refused []netip.Prefix
		for _, list := range StepsOf[AllowIPs](earlier) {
			if list.Depth == s.Depth {
				refused = append(refused, list.refused()...)
			}
		}
		return !slices.ContainsFunc(s.refused(), func(prefix netip.Prefix) bool { return len(without(prefix, refused)) > 0 })
	case BasicAuth:
		return slices.ContainsFunc(StepsOf[BasicAuth](earlier), func(auth BasicAuth) bool {
			return !slices.ContainsFunc(auth.Users, func(user User) bool { return !slices.Contains(s.Users, user) })
		})
	case ForwardAuth:
		return slices.ContainsFunc(StepsOf[ForwardAuth](earlier), func(auth ForwardAuth) bool {
			return auth.Host == s.Host && auth.Path == s.Path && reflect.DeepEqual(auth.To, s.To)
		})
	}
	return !Guards([]Step{step}, nil)
}

func (s AllowIPs) refused() []netip.Prefix {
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
				refused = append(refused, AllowIPs{Ranges: c.Ranges, Deny: c.Not}.refused()...)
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
