package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"net"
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
	if service, isRead := s.in.definitions.Services[key]; isRead || !s.in.fromFile() {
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
		service = withSteps(service, s.uses(o.at("middlewares")), nil)
	}
	o.finish()
	err := cmp.Or(routing.Ensure(count == 1, "a service has one type, such as loadBalancer, and this has %d", count),
		routing.ValidateSteps(service.Steps...), routing.ValidateDestinations(service.To))
	for _, c := range service.Cases {
		err = cmp.Or(err, routing.ValidateSteps(c.Steps...))
	}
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
