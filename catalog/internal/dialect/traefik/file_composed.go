package traefik

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// This file reads the services that are made of others.

// part reads the name of a service that another is made of.
func (s section) part(o *option) fleet.TraefikService {
	if strings.TrimSpace(o.text()) == "" {
		o.fail(errors.New("it is missing"), untilThenServiceRefused)
		return fleet.TraefikService{}
	}
	service, _ := s.service(o)
	return service
}

// onePart is [section.part] for a service that chooses among its parts within one route, and so cannot keep their cases.
func (s section) onePart(o *option) fleet.TraefikService {
	service := s.part(o)
	switch {
	case len(service.Cases) == 0:
	case len(routing.StepsOf[routing.Refuse](service.Steps)) > 0:
		o.fail(errors.New("that service's own parts differ in their middlewares or paths"), "list those parts here")
	default:
		o.warn(errors.New("within this one, that service keeps no client on a part, and all its parts get the first one's mirrors and timeouts"), "list those parts here")
	}
	return service
}

// commonSteps returns the steps of the first of some services, and reports whether one route with those can stand for all. It can
// if they differ only in the steps that leave a request's meaning alone.
func commonSteps(parts ...fleet.TraefikService) (steps []routing.Step, ok bool) {
	return lists.Filter(parts[0].Steps, func(step routing.Step) bool { _, is := step.(routing.Sticky); return !is }),
		lists.Every(parts, func(part fleet.TraefikService) bool {
			return sameSteps(routing.WithoutTuning(part.Steps), routing.WithoutTuning(parts[0].Steps)) && (len(part.To) == 0) == (len(parts[0].To) == 0)
		})
}

func sameSteps(a, b []routing.Step) bool {
	return slices.EqualFunc(a, b, func(a, b routing.Step) bool { return reflect.DeepEqual(a, b) })
}

var errPartsDiffer = errors.New("its services differ in their middlewares or paths, or one of them is refused")

// weighted reads a service that shares its traffic among others.
func (s section) weighted(o *option, name string) fleet.TraefikService {
	service, shares, isUniform := s.readShares(o)
	skipsDead := o.at("healthcheck").enabled()
	var sticky []routing.Step
	if s.name == "http" {
		sticky = readSticky(o.at("sticky"), name+"@"+fileProvider)
	}
	// A part's own cookie needs its own route too.
	isPlain := isUniform && lists.Every(shares, func(each share) bool { return sameSteps(each.Steps, service.Steps) })
	pool, isOnePool := onePool(service.To, s.fileBackend(name))
	if isOnePool && isPlain && (skipsDead || sticky != nil || s.name == "udp") {
		service.To, service.Steps = []routing.Destination{pool}, append(service.Steps, sticky...)
		return service
	}
	if skipsDead && s.name == "http" && isUniform && len(shares) > 0 {
		shares = withOthersBehind(shares)
		service.To = lists.FlatMap(shares, func(each share) []routing.Destination { return each.To })
	}
	switch {
	case s.name == "http" && (!isPlain || sticky != nil):
		service.Cases = casesOf(shares, routing.StepsOf[routing.Sticky](sticky))
		if !isUniform {
			service.Steps = o.refusal(o.key)
		}
	case !isUniform:
		o.fail(errPartsDiffer, untilThenServiceRefused)
	}
	return service
}

// highestRandomWeight reads a service that keeps each client's IP on one of some others.
func (s section) highestRandomWeight(o *option, name string) fleet.TraefikService {
	service, _, isUniform := s.readShares(o)
	o.accept("healthcheck")
	if !isUniform {
		o.fail(errPartsDiffer, untilThenServiceRefused)
	}
	if pool, isOnePool := onePool(service.To, s.fileBackend(name)); isOnePool {
		pool.Upstream.Balance = routing.ByClientIP
		service.To = []routing.Destination{pool}
	} else {
		service.Steps = append(service.Steps, routing.HashOn{ClientIP: true, ChoosesPool: true})
	}
	return service
}

// readShares reads a list of services with weights. It returns them as one and each by itself, and reports whether one route can
// stand for all.
func (s section) readShares(o *option) (service fleet.TraefikService, shares []share, isUniform bool) {
	var weights []float64
	for _, item := range o.items("services") {
		part, weight := s.onePart(item.at("name")), readWeight(item)
		if weight == 0 {
			continue
		}
		part.To = slices.Clone(part.To)
		shares = append(shares, share{part, item.at("name").value, weight})
		total := sumOf(part.To, ownWeight)
		for _, to := range part.To {
			weights = append(weights, float64(weight)*float64(max(to.Weight, 1))/total)
		}
	}
	if len(shares) == 0 {
		return fleet.TraefikService{To: []routing.Destination{{Backend: s.fileBackend(""), Servers: routing.NewServers()}}}, nil, true
	}
	whole := wholeWeights(weights)
	for _, each := range shares {
		for i := range each.To {
			each.To[i].Weight, whole = whole[0], whole[1:]
		}
		service.To = append(service.To, each.To...)
	}
	service.Steps, isUniform = commonSteps(lists.Map(shares, func(each share) fleet.TraefikService { return each.TraefikService })...)
	return service, shares, isUniform
}

// withOthersBehind returns the shares, each with the others as its fallbacks.
func withOthersBehind(shares []share) []share {
	backed := slices.Clone(shares)
	for i, each := range shares {
		others := lists.FlatMap(slices.Concat(shares[i+1:], shares[:i]), func(other share) []routing.Destination { return other.To })
		backed[i].To = withFallbacks(each.To, others)
	}
	return backed
}

// ownWeight returns a destination's part of its list's traffic. A fallback has none of its own.
func ownWeight(to routing.Destination) uint32 {
	if to.Fallback {
		return 0
	}
	return max(to.Weight, 1)
}

func sumOf[T any](items []T, weight func(T) uint32) (sum float64) {
	for _, item := range items {
		sum += float64(weight(item))
	}
	return sum
}

// wholeWeights returns whole numbers in the proportions of some weights: the same ones, if they are whole already.
func wholeWeights(weights []float64) []uint32 {
	scale := 1.0
	if slices.ContainsFunc(weights, func(weight float64) bool { return weight != math.Trunc(weight) }) {
		const finest = 10_000
		scale = finest / slices.Max(weights)
	}
	return lists.Map(weights, func(weight float64) uint32 { return uint32(max(1, math.Round(weight*scale))) })
}

// onePool joins destinations into one, if all list their servers and speak to them alike.
func onePool(all []routing.Destination, name routing.Name) (pool routing.Destination, ok bool) {
	if len(all) == 0 || slices.ContainsFunc(all, func(to routing.Destination) bool {
		return to.Servers == "" || to.Fallback || to.Upstream != all[0].Upstream
	}) {
		return pool, false
	}
	var servers []routing.Server
	var weights []float64
	for _, to := range all {
		own := to.Servers.List()
		total := sumOf(own, func(server routing.Server) uint32 { return server.Weight })
		for _, server := range own {
			servers, weights = append(servers, server), append(weights, float64(ownWeight(to))*float64(server.Weight)/total)
		}
	}
	for i, weight := range wholeWeights(weights) {
		servers[i].Weight = weight
	}
	return routing.Destination{Backend: name, Servers: routing.NewServers(servers...), Upstream: all[0].Upstream}, true
}

// withFallbacks returns some destinations, each with the others behind it and its own fallbacks.
func withFallbacks(preferred, others []routing.Destination) (all []routing.Destination) {
	for i, to := range preferred {
		to.Weight = max(to.Weight, 1)
		all = append(all, to)
		if i+1 < len(preferred) && preferred[i+1].Fallback {
			continue
		}
		for _, other := range others {
			other.Weight, other.Fallback = to.Weight, true
			all = append(all, other)
		}
	}
	return all
}

// failover reads a service that turns to another while the first has no healthy server, or when it answers with some statuses.
func (s section) failover(o *option, _ string) fleet.TraefikService {
	main, fallback := s.onePart(o.at("service")), s.onePart(o.at("fallback"))
	o.accept("healthcheck")
	statuses := statusList(o.at("errors").at("status"))
	if len(statuses) > 0 && len(fallback.To) > 0 {
		fallback.To = slices.Clone(fallback.To)
		fallback.To[0].TakesRetries = true
	}
	steps, isUniform := commonSteps(main, fallback)
	if !isUniform {
		o.fail(errPartsDiffer, untilThenServiceRefused)
	}
	service := fleet.TraefikService{Steps: steps, To: withFallbacks(main.To, fallback.To)}
	limit := limitBody(o.at("errors").at("maxrequestbodybytes"))
	if len(statuses) > 0 {
		service.Steps = slices.Concat(service.Steps, limit, []routing.Step{routing.Retry{Attempts: 2, Statuses: statuses}})
	}
	if slices.ContainsFunc(service.To, func(to routing.Destination) bool {
		return to.Upstream.HostIsAddress != service.To[0].Upstream.HostIsAddress
	}) {
		o.warn(errors.New("its services differ in passHostHeader, and that of the first counts for both"), "give both the same")
	}
	return service
}

// mirroring reads a service that sends copies of its requests to others.
func (s section) mirroring(o *option, _ string) fleet.TraefikService {
	service := s.part(o.at("service"))
	o.accept("healthcheck")
	copies := routing.Copies{WithoutBody: !o.at("mirrorbody").flag(true), MaxBody: max(o.at("maxbodysize").integer(), 0)}
	var mirrors []routing.Step
	for _, item := range o.items("mirrors") {
		target, percent := s.part(item.at("name")), natural[uint8](item.at("percent"), 100)
		if percent == 0 || len(target.To) == 0 {
			continue
		}
		if len(target.To) > 1 || len(target.Steps) > 0 {
			item.warn(errors.New("the copies go to its first pool as they are, without that service's own middlewares or path"), "name a plain loadBalancer")
		}
		mirror := routing.Mirror{To: target.To[0], Percent: percent, Copies: copies}
		if servers := mirror.To.Servers.List(); mirror.To.Upstream.HostIsAddress && len(servers) > 0 {
			mirror.Host = servers[0].Authority
		}
		mirrors = append(mirrors, mirror)
	}
	return withSteps(service, nil, mirrors)
}
