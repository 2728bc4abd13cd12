package server

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
)

// settings are the part of a configuration that can change while the server runs. The start and
// each reload both take them from settingsOf and pass them to use.
type settings struct {
	rules watch.Rules
	// fleets are the gateways, but for what their files hold.
	fleets   []*fleet.Fleet
	gateways []config.Gateway
	insecure bool
	// config is for the door, which only a server opens.
	config  *config.Config
	policy  mesh.Policy
	http    routing.HTTPOptions
	leafTTL time.Duration
}

// settingsOf converts and checks c, for a server with the sources and the addresses of running.
func settingsOf(c, running *config.Config) (s settings, err error) {
	if err := c.CheckSources(); err != nil {
		return s, err
	}
	if c.Mesh == config.PlaintextMesh && mesh.Policy(c.DefaultPolicy) == mesh.Deny {
		return s, errors.New("--default-policy deny has no effect with --mesh plaintext, where callers cannot be told apart: leave out one of them")
	}
	if s.fleets, err = fleetsOf(c); err != nil {
		return s, err
	}
	portUsers := reservedPorts(running)
	for _, f := range s.fleets {
		f.ReservedPorts = portUsers
	}
	s.gateways, s.insecure = c.Gateways, running.Insecure && (!running.Auth.IsOn() || running.TLS.CertFile == "")
	s.config, s.http = c, c.HTTP.Options()
	s.policy, s.leafTTL = mesh.Policy(c.DefaultPolicy), time.Duration(c.CA.LeafTTL)
	own := ownAddresses(running)
	s.rules = sealed.With(watch.Rules{
		AddressMode:   c.AddressMode,
		TaggedAddress: c.TaggedAddress,
		AllowLoopback: c.AllowLoopback || !slices.ContainsFunc(own, func(a netaddr.Address) bool { return !a.IsLocal() }),
		Reserved:      reserved(own),
		PlaintextMesh: c.Mesh == config.PlaintextMesh,
		Pools:         poolsOf(c, running),
	}, wiring.Rules{Fleets: s.fleets})
	return s, locate(s.rules.Check(running.SourceNames()), c)
}

// use fails only for settings that settingsOf or the door refuses, and then applies none.
func (p *Pipeline) use(s settings) error {
	if err := p.door.use(s.config); err != nil {
		return err
	}
	return errors.Join(p.fleets.use(s), p.authority.use(s))
}

// Check finds the mistakes in a configuration that show without reading any source.
func Check(c *config.Config) error {
	_, err := settingsOf(c, c)
	return err
}

func poolsOf(c, running *config.Config) (pools []watch.Pool) {
	for _, given := range c.Pools {
		pool := watch.Pool{Service: catalog.ParseServiceName(given.Service, "")}
		for _, m := range given.Members {
			pool.Members = append(pool.Members, watch.PoolMember{Source: running.SourceName(m.Source), Name: m.Name, Share: m.Share, Priority: m.Priority})
		}
		pools = append(pools, pool)
	}
	return pools
}

// locate gives a mistake in a pool its place in the file.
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

func ownAddresses(c *config.Config) []netaddr.Address {
	return append(slices.Clone(c.XDSAddrs), c.AdminAddr)
}

// reserved lists each IP and port at which the given listeners can be reached.
func reserved(listeners []netaddr.Address) (all []netip.AddrPort) {
	for _, listener := range listeners {
		own, isIP := listener.IP()
		if listener.Socket != "" {
			continue
		}
		if isIP && !own.Addr().IsUnspecified() {
			all = append(all, own)
			continue
		}
		all = append(all, netip.AddrPortFrom(netip.IPv4Unspecified(), listener.Port))
		interfaces, _ := net.InterfaceAddrs() // Without them, loopback is still covered.
		for _, each := range interfaces {
			if prefix, err := netip.ParsePrefix(each.String()); err == nil {
				all = append(all, netip.AddrPortFrom(prefix.Addr(), listener.Port))
			}
		}
	}
	return all
}
