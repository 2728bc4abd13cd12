package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const untilThenServiceRefused = "correct it; until then the service's routers refuse their traffic"

// fileBackend returns the name of the pool of a file's service.
func (s section) fileBackend(name string) routing.Name {
	return routing.Name{Dialect: routing.TraefikFile, Name: s.nameOf(name).Name}
}

// fileService returns a service of the file provider. While the files are being read, it reads each when it is first asked for.
func (s section) fileService(name string) (_ fleet.TraefikService, defined bool) {
	key := s.nameOf(name).Name
	if service, isRead := s.in.definitions.Services[key]; isRead || !s.in.fromFile {
		return service, isRead
	}
	o, reading := lists.Find(s.services, func(o *option) bool { return o.name == name }), s.in.file
	switch {
	case o == nil:
		return fleet.TraefikService{}, false
	case slices.Contains(reading.resolving, key):
		o.fail(errors.New("it leads to itself"), untilThenServiceRefused)
		return fleet.TraefikService{Steps: o.refusal(o.key)}, true
	}
	reading.resolving = append(reading.resolving, key)
	service := s.readFileService(o)
	reading.resolving = reading.resolving[:len(reading.resolving)-1]
	s.in.definitions.Services[key] = service
	return service, true
}

func (s section) readFileService(o *option) (service fleet.TraefikService) {
	types := []struct {
		name     string
		httpOnly bool
		read     func(o *option, name string) fleet.TraefikService
	}{
		{"loadbalancer", false, s.loadBalancer}, {"weighted", false, s.weighted}, {"highestrandomweight", true, s.highestRandomWeight},
		{"failover", true, s.failover}, {"mirroring", true, s.mirroring},
	}
	count := 0
	for _, each := range types {
		if (s.name == "http" || !each.httpOnly) && o.at(each.name).given {
			service, count = each.read(o.at(each.name), o.name), count+1
		}
	}
	if s.name == "http" {
		service.Steps = slices.Concat(s.uses(o.at("middlewares")), service.Steps)
	}
	o.finish()
	err := cmp.Or(routing.Ensure(count == 1, "a service has one type, such as loadBalancer, and this has %d", count),
		routing.ValidateSteps(service.Steps...), routing.ValidateDestinations(service.To))
	if err != nil && o.failedKey() == "" {
		o.fail(err, untilThenServiceRefused)
	}
	if key := o.failedKey(); key != "" {
		return fleet.TraefikService{Steps: o.refusal(key)}
	}
	return service
}

// loadBalancer reads a service that lists its servers.
func (s section) loadBalancer(o *option, name string) (service fleet.TraefikService) {
	to := routing.Destination{Backend: s.fileBackend(name)}
	var servers []routing.Server
	var checkPort address.Port
	switch s.name {
	case "http":
		to.Upstream, checkPort = readHTTPBalancer(o)
		service.Steps = readSticky(o.at("sticky"), name+"@"+fileProvider)
		servers = readURLs(o, &to.Upstream, &service.Steps)
	case "tcp":
		to.Upstream, checkPort = readTCPBalancer(o)
		servers = readAddresses(o)
	default:
		servers = readAddresses(o)
	}
	for i, server := range servers {
		servers[i].CheckPort = checkPort.Number
		to.Upstream.TLS.Enabled = to.Upstream.TLS.Enabled || server.TLS
	}
	// Envoy cannot offer HTTP/2 to some servers of a cluster alone.
	to.Upstream.TLS.OffersHTTP2 = s.name == "http" && len(servers) > 0 && lists.Every(servers, func(server routing.Server) bool { return server.TLS })
	transport := s.transport(o.at("serverstransport"))
	to.Upstream, to.Servers = withTransport(to.Upstream, transport), routing.NewServers(servers...)
	service.Steps, service.To = append(service.Steps, transportSteps(transport)...), []routing.Destination{to}
	return service
}

// readURLs reads an HTTP service's servers, and adds what their URLs say of all of them.
func readURLs(o *option, upstream *routing.Upstream, steps *[]routing.Step) (servers []routing.Server) {
	var prefix string
	for i, item := range o.items("servers") {
		url, err := routing.ParseURL(strings.TrimSpace(item.at("url").text()))
		if err != nil {
			item.at("url").fail(err, untilThenServiceRefused)
		}
		if !item.at("preservepath").flag(false) {
			url.Path = ""
		}
		server := url.Server()
		server.Weight = readWeight(item)
		if i == 0 {
			prefix, upstream.Protocol = strings.TrimRight(url.Path, "/"), url.Upstream().Protocol
		} else if prefix != strings.TrimRight(url.Path, "/") || upstream.Protocol != url.Upstream().Protocol {
			item.fail(errors.New("Envoy speaks one version of HTTP to all servers of a service, and asks them for one path"), //nolint:staticcheck // It is a name.
				"give all the same path, and h2c to all or none")
		}
		servers = append(servers, server)
	}
	if prefix != "" {
		*steps = append(*steps, routing.AddPrefix{Prefix: prefix})
	}
	return servers
}

// readAddresses reads the servers of a service that is not for HTTP.
func readAddresses(o *option) (servers []routing.Server) {
	for _, item := range o.items("servers") {
		text := strings.TrimSpace(item.at("address").text())
		host, port, splitErr := net.SplitHostPort(text)
		// An address with no host is one of this machine's.
		url, err := routing.ParseURL("http://" + net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
		if splitErr != nil || err != nil || port == "" || url.Target != "/" {
			item.at("address").fail(fmt.Errorf("%.80q is not HOST:PORT", text), untilThenServiceRefused)
		}
		server := url.Server()
		server.TLS = item.at("tls").flag(false)
		servers = append(servers, server)
	}
	return servers
}

func readWeight(item *option) uint32 {
	if weight := item.at("weight"); weight.given {
		return natural[uint32](weight, maxWeight)
	}
	return 1
}

// maxWeight is the greatest that a destination may have.
const maxWeight = 1 << 20

// part reads the name of a service that another is made of.
func (s section) part(o *option) fleet.TraefikService {
	if strings.TrimSpace(o.text()) == "" {
		o.fail(errors.New("it is missing"), untilThenServiceRefused)
		return fleet.TraefikService{}
	}
	service, _ := s.service(o)
	return service
}

// commonSteps returns the steps of the services that another chooses among. Envoy takes them before it chooses, so they
// must be the same for all.
func commonSteps(o *option, parts []fleet.TraefikService) (common []routing.Step) {
	for i, part := range parts {
		steps := slices.DeleteFunc(slices.Clone(part.Steps), func(step routing.Step) bool { _, is := step.(routing.Sticky); return is })
		if i > 0 && (len(steps)+len(common) > 0 && !reflect.DeepEqual(steps, common) || (len(part.To) == 0) != (len(parts[0].To) == 0)) {
			o.fail(errors.New("its services differ in their middlewares, paths or mirrors, or one of them is refused"), untilThenServiceRefused)
			return nil
		}
		common = steps
	}
	return common
}

// weighted reads a service that shares its traffic among others.
func (s section) weighted(o *option, name string) fleet.TraefikService {
	service, shares := s.readShares(o)
	skipsDead := o.at("healthcheck").enabled()
	var sticky []routing.Step
	if s.name == "http" {
		sticky = readSticky(o.at("sticky"), name+"@"+fileProvider)
	}
	pool, isOnePool := onePool(service.To, s.fileBackend(name))
	switch {
	case isOnePool && (skipsDead || sticky != nil || s.name == "udp"):
		service.To, service.Steps = []routing.Destination{pool}, append(service.Steps, sticky...)
		return service
	case sticky != nil:
		o.at("sticky").warn(errors.New("Envoy chooses among these services anew for each request"), //nolint:staticcheck // It is a name.
			"let all of them list their servers in the file, with the same settings")
	}
	if skipsDead && s.name == "http" {
		service.To = nil
		for i, share := range shares {
			service.To = append(service.To, withFallbacks(share, slices.Concat(slices.Concat(shares[i+1:], shares[:i])...))...)
		}
	}
	return service
}

// highestRandomWeight reads a service that keeps each client's IP on one of some others.
func (s section) highestRandomWeight(o *option, name string) fleet.TraefikService {
	service, _ := s.readShares(o)
	o.accept("healthcheck")
	if pool, isOnePool := onePool(service.To, s.fileBackend(name)); isOnePool {
		pool.Upstream.Balance = routing.ByClientIP
		service.To = []routing.Destination{pool}
	} else {
		o.warn(errors.New("Envoy chooses among these services anew for each request"), //nolint:staticcheck // It is a name.
			"let all of them list their servers in the file, with the same settings")
	}
	return service
}

// readShares reads a list of services with weights. It also returns the destinations of each by themselves.
func (s section) readShares(o *option) (service fleet.TraefikService, shares [][]routing.Destination) {
	var parts []fleet.TraefikService
	var weights []float64
	for _, item := range o.items("services") {
		part, weight := s.part(item.at("name")), readWeight(item)
		if weight == 0 {
			continue
		}
		parts, shares = append(parts, part), append(shares, slices.Clone(part.To))
		total := sumOf(part.To, ownWeight)
		for _, to := range part.To {
			weights = append(weights, float64(weight)*float64(max(to.Weight, 1))/total)
		}
	}
	whole := wholeWeights(weights)
	for _, share := range shares {
		for i := range share {
			share[i].Weight, whole = whole[0], whole[1:]
		}
	}
	if len(parts) == 0 {
		return fleet.TraefikService{To: []routing.Destination{{Backend: s.fileBackend(""), Servers: routing.NewServers()}}}, nil
	}
	return fleet.TraefikService{Steps: commonSteps(o, parts), To: slices.Concat(shares...)}, shares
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
	main, fallback := s.part(o.at("service")), s.part(o.at("fallback"))
	o.accept("healthcheck")
	var statuses []uint32
	for _, span := range statusRanges(o.at("errors").at("status")) {
		for status := span.First; status <= span.Last; status++ {
			statuses = lists.AppendNew(statuses, uint32(status))
		}
	}
	if len(statuses) > 0 && len(fallback.To) > 0 {
		fallback.To = slices.Clone(fallback.To)
		fallback.To[0].TakesRetries = true
	}
	service := fleet.TraefikService{Steps: commonSteps(o, []fleet.TraefikService{main, fallback}), To: withFallbacks(main.To, fallback.To)}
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
	if limit := o.at("maxbodysize"); limit.integer() > 0 {
		limit.warn(errors.New("requests are mirrored whatever their size, since Envoy keeps no body for that"), "remove the tag")
	}
	withBody := o.at("mirrorbody").flag(true)
	if !withBody {
		o.at("mirrorbody").report(errors.New("Envoy cannot mirror a request without its body, so nothing is mirrored"), "remove the tag") //nolint:staticcheck // It is a name.
	}
	var mirrors []routing.Step
	for _, item := range o.items("mirrors") {
		target, percent := s.part(item.at("name")), natural[uint8](item.at("percent"), 100)
		if !withBody || percent == 0 || len(target.To) == 0 {
			continue
		}
		if len(target.To) > 1 || len(target.Steps) > 0 {
			item.warn(errors.New("the copies go to its first pool as they are, without that service's own middlewares or path"), "name a plain loadBalancer")
		}
		mirror := routing.Mirror{To: target.To[0], Percent: percent}
		if servers := mirror.To.Servers.List(); mirror.To.Upstream.HostIsAddress && len(servers) > 0 {
			mirror.Host = servers[0].Authority
		}
		mirrors = append(mirrors, mirror)
	}
	service.Steps = slices.Concat(service.Steps, mirrors)
	return service
}
