package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/mesh"
)

const (
	defaultHoldTime = 15 * time.Minute
	// A smaller source loses most of itself in ordinary use.
	sizeableInstances = 10
	sizeableServices  = 3
)

// revision is what one update does to one service. Either side may be nil.
type revision struct {
	name          catalog.ServiceName
	before, after *catalog.Service
}

// brake keeps what a source may have dropped by mistake.
type brake struct {
	// holdTime is negative if the brake is off.
	holdTime time.Duration
	holds    map[catalog.ServiceName]saved.Hold
	// intentions are by destination.
	intentions      map[string][]mesh.Intention
	intentionsUntil time.Time
}

func size(service *catalog.Service) (count int) {
	if service == nil || service.Name.Datacenter != "" {
		return 0
	}
	for i := range service.Instances {
		if !service.Instances[i].Unregistered {
			count++
		}
	}
	return count
}

// massLoss describes revisions that take most instances from most services, and is otherwise empty.
// One service's scale-down is never that, however large, and nor is a replacement.
func massLoss(revisions []revision, before map[catalog.ServiceName]*catalog.Service) string {
	lost, stricken := 0, 0
	for _, r := range revisions {
		if lost += size(r.before) - size(r.after); 2*size(r.after) < size(r.before) {
			stricken++
		}
	}
	if 2*lost <= sizeableInstances {
		return ""
	}
	instances, services := 0, 0
	for _, service := range before {
		instances, services = instances+size(service), services+min(size(service), 1)
	}
	if instances < sizeableInstances || services < sizeableServices || 2*lost <= instances || 2*stricken <= services {
		return ""
	}
	return fmt.Sprintf("%d of its %d instances vanished in one step", lost, instances)
}

// review holds what the revisions take away if there is a cause, and lets go of what they bring
// back. It returns the other services whose holds that has changed.
func (b *brake) review(revisions []revision, cause string, now time.Time) (others []catalog.ServiceName) {
	if b.holdTime < 0 || cause == "" && len(b.holds) == 0 {
		return nil
	}
	taken := map[catalog.Address]bool{}
	for _, r := range revisions {
		known := b.complete(r.name, r.before)
		for _, address := range newAddresses(known, r.after) {
			taken[address] = true
		}
		if cause != "" && r.before != nil {
			b.hold(known, cause, now)
		}
		if hold, held := b.holds[r.name]; held && r.after != nil {
			b.keepMissing(hold, r.after)
		}
	}
	if len(taken) == 0 {
		return nil
	}
	// A port that was given up may now be another service's.
	for name, hold := range b.holds {
		if hold.Service = without(hold.Service, func(i *catalog.Instance) bool { return taken[addressOf(i)] }); count(&hold.Service) < count(new(b.holds[name].Service)) {
			b.holds[name], others = hold, append(others, name)
		}
	}
	return others
}

func (b *brake) hold(known *catalog.Service, cause string, now time.Time) {
	earlier := b.holds[known.Name]
	service := without(*known, func(i *catalog.Instance) bool { return i.Unregistered })
	service.Problems = nil
	for _, instance := range members(&service) {
		if !slices.Contains(instance.Conditions, assemble.Held) {
			instance.Conditions = append(slices.Clip(instance.Conditions), assemble.Held)
		}
	}
	b.holds[known.Name] = saved.Hold{
		Service: service, Instances: cmp.Or(earlier.Instances, len(service.Instances)), Proxies: cmp.Or(earlier.Proxies, len(service.Proxies)),
		// A source that keeps giving cause must not keep an instance for ever.
		Until: cmp.Or(earlier.Until, now.Add(b.holdTime)), Cause: cmp.Or(earlier.Cause, cause),
	}
}

func (b *brake) keepMissing(hold saved.Hold, reported *catalog.Service) {
	type key struct{ node, id string }
	present := map[key]bool{}
	for _, instance := range members(reported) {
		present[key{instance.Node.Name, instance.ID}] = true
	}
	hold.Service = without(hold.Service, func(i *catalog.Instance) bool { return present[key{i.Node.Name, i.ID}] })
	if count(&hold.Service) == 0 || len(reported.Instances) >= hold.Instances && len(reported.Proxies) >= hold.Proxies {
		delete(b.holds, reported.Name)
	} else {
		b.holds[reported.Name] = hold
	}
}

// complete adds what is held to a service as it was reported, which may be nil.
func (b *brake) complete(name catalog.ServiceName, reported *catalog.Service) *catalog.Service {
	hold, held := b.holds[name]
	if !held {
		return reported
	}
	if reported == nil {
		return &hold.Service
	}
	whole := *reported
	whole.Instances, whole.Proxies = slices.Concat(whole.Instances, hold.Service.Instances), slices.Concat(whole.Proxies, hold.Service.Proxies)
	return &whole
}

// lift ends the holds that are due, and names their services.
func (b *brake) lift(due func(until time.Time) bool) (names []catalog.ServiceName, intentions bool) {
	for name, hold := range b.holds {
		if due(hold.Until) {
			delete(b.holds, name)
			names = append(names, name)
		}
	}
	if intentions = len(b.intentions) > 0 && due(b.intentionsUntil); intentions {
		b.intentions = nil
	}
	return names, intentions
}

// reviewAccess holds the intentions that a suspect answer lacks. One that is written again, with
// either verdict, is held no longer.
func (b *brake) reviewAccess(before, after *mesh.Access, now time.Time) {
	candidates := b.intentions
	if b.holdTime >= 0 && after.Suspect != "" && before != nil {
		if candidates = b.completeAccess(before).Intentions; len(b.intentions) == 0 {
			b.intentionsUntil = now.Add(b.holdTime)
		}
	}
	b.intentions = map[string][]mesh.Intention{}
	for destination, list := range candidates {
		for _, intention := range list {
			if !slices.ContainsFunc(after.Intentions[destination], func(other mesh.Intention) bool { return other.Source == intention.Source }) {
				b.intentions[destination] = append(b.intentions[destination], intention)
			}
		}
	}
}

func (b *brake) completeAccess(reported *mesh.Access) *mesh.Access {
	if len(b.intentions) == 0 {
		return reported
	}
	whole := *reported
	whole.Intentions = maps.Clone(b.intentions)
	for destination, list := range reported.Intentions {
		list = slices.Concat(list, b.intentions[destination])
		slices.SortFunc(list, func(x, y mesh.Intention) int { return cmp.Compare(x.Source, y.Source) })
		whole.Intentions[destination] = list
	}
	return &whole
}

// load counts what is held: instances, their proxies and intentions, and at least one for a service.
// The cause and the time are those of the hold that ends first.
func (b *brake) load() (removals int, first saved.Hold) {
	if len(b.intentions) > 0 {
		first = saved.Hold{Until: b.intentionsUntil, Cause: "intentions vanished as Consul was rebuilt or restored"}
	}
	for _, list := range b.intentions {
		removals += len(list)
	}
	for _, hold := range b.holds {
		if removals += max(count(&hold.Service), 1); first.Until.IsZero() || hold.Until.Before(first.Until) {
			first = hold
		}
	}
	return removals, first
}

func count(service *catalog.Service) int { return len(service.Instances) + len(service.Proxies) }

// members are a service's instances and proxies. It may be nil.
func members(service *catalog.Service) (all []*catalog.Instance) {
	if service == nil {
		return nil
	}
	for i := range service.Instances {
		all = append(all, &service.Instances[i])
	}
	for i := range service.Proxies {
		all = append(all, &service.Proxies[i].Instance)
	}
	return all
}

// without returns a copy with lists of its own.
func without(service catalog.Service, drop func(*catalog.Instance) bool) catalog.Service {
	service.Instances = slices.DeleteFunc(slices.Clone(service.Instances), func(i catalog.Instance) bool { return drop(&i) })
	service.Proxies = slices.DeleteFunc(slices.Clone(service.Proxies), func(p catalog.Proxy) bool { return drop(&p.Instance) })
	return service
}

func addressOf(instance *catalog.Instance) catalog.Address {
	return catalog.Address{Host: cmp.Or(instance.Address.Host, instance.Node.Address), Port: instance.Address.Port}
}

func newAddresses(before, after *catalog.Service) (added []catalog.Address) {
	known := map[catalog.Address]bool{}
	for _, instance := range members(before) {
		known[addressOf(instance)] = true
	}
	for _, instance := range members(after) {
		if address := addressOf(instance); address.Port != 0 && !known[address] {
			added = append(added, address)
		}
	}
	return added
}
