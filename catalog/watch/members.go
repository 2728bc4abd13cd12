package watch

import (
	"iter"
	"slices"

	"github.com/muster/muster/catalog"
)

// memberKey names a member, which is an instance or a proxy, within its service.
type memberKey struct{ node, id string }

func keyOf(member *catalog.Instance) memberKey { return memberKey{member.Node.Name, member.ID} }

// members yields the instances and proxies of a service, which may be nil.
func members(service *catalog.Service) iter.Seq[*catalog.Instance] {
	return func(yield func(*catalog.Instance) bool) {
		if service == nil {
			return
		}
		for i := range service.Instances {
			if !yield(&service.Instances[i]) {
				return
			}
		}
		for i := range service.Proxies {
			if !yield(&service.Proxies[i].Instance) {
				return
			}
		}
	}
}

func keysOf(service *catalog.Service) map[memberKey]bool {
	keys := map[memberKey]bool{}
	for member := range members(service) {
		keys[keyOf(member)] = true
	}
	return keys
}

func count(service *catalog.Service) int { return len(service.Instances) + len(service.Proxies) }

// without returns a copy of a service, with lists of its own, that lacks the members which match.
func without(service catalog.Service, drop func(*catalog.Instance) bool) catalog.Service {
	service.Instances = slices.DeleteFunc(slices.Clone(service.Instances), func(i catalog.Instance) bool { return drop(&i) })
	service.Proxies = slices.DeleteFunc(slices.Clone(service.Proxies), func(p catalog.Proxy) bool { return drop(&p.Instance) })
	return service
}

// edited returns a copy of a service in which edit has been called on each member.
func edited(service catalog.Service, edit func(*catalog.Instance)) catalog.Service {
	service.Instances, service.Proxies = slices.Clone(service.Instances), slices.Clone(service.Proxies)
	for member := range members(&service) {
		edit(member)
	}
	return service
}

// countInstances counts the instances of a service that match. It returns 0 for nil, and for a service of another datacenter.
func countInstances(service *catalog.Service, matches func(*catalog.Instance) bool) (count int) {
	if service == nil || service.Name.Datacenter != "" {
		return 0
	}
	for i := range service.Instances {
		if matches(&service.Instances[i]) {
			count++
		}
	}
	return count
}

func isUnregistered(member *catalog.Instance) bool { return member.Unregistered }

// isUnseen reports whether the member's catalog has lost sight of it, or no longer lists it.
func isUnseen(member *catalog.Instance) bool {
	return slices.ContainsFunc(member.Conditions, func(c catalog.Condition) bool { return c.Unseen || c.Kind == catalog.ConditionHeld })
}

// isExpired reports whether the member's time as a last resort is over.
func isExpired(member *catalog.Instance) bool {
	return slices.ContainsFunc(member.Conditions, func(c catalog.Condition) bool { return c.Kind == catalog.ConditionExpired })
}

// inRotation reports whether its catalog sees the member, and has nothing against its getting traffic.
func inRotation(member *catalog.Instance) bool {
	return !member.Unregistered && !slices.ContainsFunc(member.Conditions, func(c catalog.Condition) bool {
		return c.Health != catalog.Passing && c.Health != catalog.Warning
	})
}
