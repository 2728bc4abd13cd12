package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/xds"
)

// settings are the part of a configuration that can change while the server runs, converted and checked.
type settings struct {
	config *config.Config
	// rules lack the gateways and the CA, which depend on files.
	rules  watch.Rules
	fleets []*fleet.Fleet
	// sidecars lack the authorities of their egress.
	sidecars mesh.Sidecars
	// text is that of the configuration file, if there is one.
	text []byte
}

// settingsOf converts and checks c, for a server with the sources and the addresses of running.
func settingsOf(c, running *config.Config) (none settings, err error) {
	if err := cmp.Or(c.CheckSources(), c.CheckStore()); err != nil {
		return none, err
	}
	if c.Mesh == config.PlaintextMesh && c.DefaultPolicy == mesh.Deny {
		return none, errors.New("--default-policy deny has no effect with --mesh plaintext, " +
			"where callers cannot be told apart: leave out one of them")
	}
	fleets, err := fleetsOf(c)
	if err != nil {
		return none, err
	}
	sidecars, err := c.Sidecars.Settings()
	if err != nil {
		return none, err
	}
	ports := reservedPorts(running)
	for _, f := range fleets {
		f.ReservedPorts = ports
	}
	own := ownAddresses(running)
	rules := watch.Rules{
		AddressMode:    c.AddressMode,
		TaggedAddress:  c.TaggedAddress,
		AllowLoopback:  c.AllowLoopback || !slices.ContainsFunc(own, func(a netaddr.Address) bool { return !a.IsLocal() }),
		AllowEnvoyJSON: c.Envoy.AllowJSON,
		Reserved:       reservedAddresses(own),
		Pools:          poolsOf(c, running),
		DefaultPolicy:  string(c.DefaultPolicy),
		PlaintextMesh:  c.Mesh == config.PlaintextMesh,
		StrictHTTP:     asStrings(c.HTTP.Strict),
		HTTPUpgrades:   asStrings(c.HTTP.Upgrades),
	}
	return settings{config: c, rules: rules, fleets: fleets, sidecars: sidecars}, locate(checkRules(rules, running), c)
}

func asStrings[T ~string](words []T) (all []string) {
	for _, word := range words {
		all = append(all, string(word))
	}
	return all
}

// checkRules returns the error with which a watcher of a configuration's sources would refuse some rules.
func checkRules(rules watch.Rules, c *config.Config) error {
	var sources []catalog.Source
	for _, name := range c.SourceNames() {
		sources = lists.AppendNew(sources, catalog.Source(unopenedSource(name)))
	}
	_, err := watch.New(watch.Options{Sources: sources, Rules: rules})
	return err
}

// unopenedSource stands for a source by its name, in a watcher that never runs.
type unopenedSource string

func (s unopenedSource) Name() string                      { return string(s) }
func (unopenedSource) Watch(context.Context, catalog.Sink) {}

func poolsOf(c, running *config.Config) (pools []watch.Pool) {
	for _, given := range c.Pools {
		pool := watch.Pool{Service: catalog.ParseServiceName(given.Service, "")}
		for _, m := range given.Members {
			member := watch.PoolMember{Source: running.SourceName(m.Source), Name: m.Name, Share: m.Share, Priority: m.Priority}
			pool.Members = append(pool.Members, member)
		}
		pools = append(pools, pool)
	}
	return pools
}

// locate adds to an error about a pool its line in the file. It returns any other as it is.
func locate(err error, c *config.Config) error {
	mistake, inPool := errors.AsType[*watch.PoolError](err)
	switch {
	case !inPool:
		return err
	case mistake.Member < 0:
		return c.Pools[mistake.Pool].Errorf("%w", err)
	default:
		return c.Pools[mistake.Pool].Members[mistake.Member].Errorf("%w", err)
	}
}

// fleetsOf converts and checks the configured fleets, without reading their files.
func fleetsOf(c *config.Config) (fleets []*fleet.Fleet, err error) {
	var gateways []xds.Gateway
	for _, g := range c.Gateways {
		f, err := g.Fleet()
		if err != nil {
			return nil, err
		}
		fleets, gateways = append(fleets, f), append(gateways, options.GatewayOf(f, fleet.Secrets{}))
	}
	check := func(count int) error { return checkRules(watch.Rules{Gateways: gateways[:count]}, c) }
	if check(len(gateways)) != nil {
		// The mistake is on the line of the first fleet that fails together with those before it.
		i := sort.Search(len(gateways)-1, func(i int) bool { return check(i+1) != nil })
		if c.Gateways[i].File == "" {
			return nil, config.Usagef("--gateway: %w", check(i+1))
		}
		return nil, c.Gateways[i].Errorf("%w", check(i+1))
	}
	// What is left to find is in a patch, which only the xDS server can judge. Its error has the patch's line.
	_, err = xds.NewServer(xds.Options{Gateways: gateways})
	return fleets, err
}
