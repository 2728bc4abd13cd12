// Package docker is the source that follows the containers of Docker's and Podman's engines. It sends only HEAD and GET
// requests, so a read-only socket proxy can stand in front of an engine. Swarm's services are out of scope.
//
// Each engine is followed by itself (engine.go). Events only say which container to inspect again, and a full read also
// follows each connect and runs on a timer, since an engine drops events. Containers become instances in mapping.go, and
// publisher.go joins the instances of all engines into services.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/wakeup"
)

// Options configure the source. Only Address is required.
type Options struct {
	// Address lists the engines, with commas between them. Each is unix://PATH, tcp://HOST[:PORT], or an http or https URL.
	Address string `yaml:"address" flag:"docker" help:"Docker or Podman engines: a list of <ADDR>, each unix://PATH or tcp://HOST:PORT"`
	// Network is preferred for a container that is on several, unless its labels name another.
	Network string `yaml:"network" flag:"docker-network" help:"dial containers that have several networks on the one with this <NAME>"`
	// Hosts gives some engines, by their entries in Address, the host at which proxies reach their published ports.
	// Their bridge addresses are then not dialled.
	Hosts map[string]string `yaml:"hosts"`
	// CAFile, CertFile and KeyFile each imply TLS for tcp://. With none of them, DOCKER_TLS_VERIFY, DOCKER_TLS or
	// DOCKER_CERT_PATH turns it on.
	CAFile   string `yaml:"ca_file" path:"yes"`
	CertFile string `yaml:"cert_file" path:"yes"`
	KeyFile  string `yaml:"key_file" path:"yes"`
	// PollInterval is the longest time between two full reads of an engine. The default is 30 seconds.
	PollInterval time.Duration `yaml:"poll_interval"`
}

const sourceName = "docker"

// source follows the containers of several engines.
type source struct {
	clients []*client
	options Options
	self    func() process
}

// New returns the source. It reads the files that the options and the DOCKER_* variables name, and contacts no engine.
func New(options Options) (catalog.Source, error) {
	if options.PollInterval < 0 {
		return nil, errors.New("docker: the poll interval is negative")
	}
	options.PollInterval = cmp.Or(options.PollInterval, 30*time.Second)
	clients, err := newClients(options)
	if err != nil {
		return nil, fmt.Errorf("docker: %w", err)
	}
	return &source{clients: clients, options: options, self: thisProcess}, nil
}

func newClients(options Options) (clients []*client, err error) {
	addresses := traefikv1.SplitList(options.Address, ",")
	if len(addresses) == 0 {
		return nil, errors.New("no address is given")
	}
	for _, engine := range slices.Sorted(maps.Keys(options.Hosts)) {
		if host := options.Hosts[engine]; !address.IsHost(host) {
			return nil, fmt.Errorf("hosts: %q is neither an IP nor a host name", host)
		} else if !slices.Contains(addresses, engine) {
			return nil, fmt.Errorf("hosts: the key of %q is none of the engines' addresses", host)
		}
	}
	for i, text := range addresses {
		c, err := newClient(text, options)
		if err != nil {
			// The error goes by position, since the address may hold a password.
			return nil, fmt.Errorf("address %d: %w", i+1, err)
		}
		if slices.ContainsFunc(clients, func(other *client) bool { return other.name == c.name }) {
			return nil, fmt.Errorf("the engine %s is listed twice", c.name)
		}
		clients = append(clients, c)
	}
	return clients, nil
}

func (*source) Name() string { return sourceName }

func (s *source) Location() catalog.Location {
	return catalog.Location{Addresses: lists.FlatMap(s.clients, func(c *client) []string { return c.server.Addresses() })}
}

// startWait is how long the first update waits for an engine that has neither answered nor failed.
const startWait = 5 * time.Second

// Watch follows each engine on goroutines of its own, so that none can hold back another.
func (s *source) Watch(ctx context.Context, sink catalog.Sink) {
	p := newPublisher(ctx, sink, lists.Map(s.clients, func(c *client) string { return c.name }))
	engines := lists.Map(s.clients, func(c *client) *engine { return newEngine(s, c, p) })
	stop := remote.StartEach(ctx, engines, func(ctx context.Context, e *engine) { e.run(ctx) })
	defer stop()
	if wakeup.Sleep(ctx, startWait) {
		p.stopWaiting()
	}
	<-ctx.Done()
}
