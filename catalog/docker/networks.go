package docker

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
)

// inventory is what is known of one engine.
type inventory struct {
	// containers and stopSignals are by container ID.
	containers  map[string]*wireContainer
	stopSignals map[string]stopSignal
	// networks is by name. It is nil if the engine's networks may not be read.
	networks map[string]wireNetwork
	// peer is the IP that answers for the engine, unless that is on a Unix socket.
	peer netip.Addr
	self process
}

// attachment is a container's address on one network.
type attachment struct {
	wireNetwork
	id          string
	ip, gateway netip.Addr
}

// isBridge reports whether the network's addresses may mean something else on another host. That is assumed of a network
// whose driver is not known.
func (n wireNetwork) isBridge() bool { return n.Driver == "" || n.Driver == "bridge" }

// attachments returns the networks on which a container has an address, sorted by name. IPv4 is preferred.
func (v *inventory) attachments(c *wireContainer) (all []attachment) {
	for _, name := range slices.Sorted(maps.Keys(c.NetworkSettings.Networks)) {
		endpoint := c.NetworkSettings.Networks[name]
		if ip, ok := address.ParseIP(cmp.Or(endpoint.IPAddress, endpoint.GlobalIPv6Address)); ok {
			gateway, _ := address.ParseIP(endpoint.Gateway) // An internal network has none.
			a := attachment{v.networks[name], endpoint.NetworkID, ip, gateway}
			a.Name = name
			all = append(all, a)
		}
	}
	return all
}

// isOnUnknownNetwork reports whether a container, which may be nil, is on a network that is newer than the list of them.
func (v *inventory) isOnUnknownNetwork(c *wireContainer) bool {
	return c != nil && v.networks != nil && slices.ContainsFunc(v.attachments(c), func(a attachment) bool { return a.Driver == "" })
}

// networkOwner returns the container whose network namespace another one runs in, which is mostly that container itself.
// It returns nil if the owner is not running.
func (v *inventory) networkOwner(c *wireContainer) *wireContainer {
	for range len(v.containers) {
		reference, shares := strings.CutPrefix(c.HostConfig.NetworkMode, "container:")
		if !shares {
			return c
		}
		if c = v.find(reference); c == nil {
			return nil
		}
	}
	return nil
}

// find returns the container with a name, or else with an ID that begins so, or nil.
func (v *inventory) find(reference string) (found *wireContainer) {
	for id, c := range v.containers {
		if c.name() == reference {
			return c
		}
		if reference != "" && strings.HasPrefix(id, reference) && (found == nil || id < found.ID) {
			found = c
		}
	}
	return found
}

// chooseNetwork returns the network on which to dial a container that runs in the owner's namespace, and a warning if that
// is a guess. The result has no IP if no network can be reached.
func (m *mapper) chooseNetwork(c, owner *wireContainer) (attachment, *catalog.Problem) {
	all := m.attachments(owner)
	named := func(name string) attachment {
		// Compose puts its project's name before that of a network, and users often leave it out.
		inProject := owner.Config.Labels[composeProjectLabel] + "_" + name
		return cmp.Or(
			lists.Find(all, func(a attachment) bool { return name != "" && (a.Name == name || a.id == name) }),
			lists.Find(all, func(a attachment) bool { return a.Name == inProject }))
	}
	label := cmp.Or(owner.Config.Labels.network(), c.Config.Labels.network())
	if wanted := named(label); wanted.ip.IsValid() && !m.local && wanted.isBridge() {
		return attachment{}, nil
	} else if wanted.ip.IsValid() {
		return wanted, nil
	}
	// Another machine reaches an overlay network only if it has joined that, so it has to be named.
	preferred := named(m.preferredNetwork)
	candidates := lists.Filter(all, func(a attachment) bool {
		return m.local || !a.isBridge() && (a.Driver != "overlay" || a == preferred)
	})
	if len(candidates) == 0 {
		return attachment{}, nil
	}
	chosen := m.likeliest(candidates, preferred, owner)
	names := strings.Join(lists.Map(all, func(a attachment) string { return a.Name }), ", ")
	doubt := &catalog.Problem{Severity: catalog.SeverityWarning}
	switch {
	case label != "":
		doubt.Cause = fmt.Sprintf("its label names the network %.80q, and it is only on %s, so it is dialled on %s", label, names, chosen.Name)
		doubt.Fix = "attach it to that network, or correct the label"
	case chosen != preferred && chosen.isBridge() && len(m.ownNetworks) > 0 && !slices.Contains(m.ownNetworks, chosen.Name):
		doubt.Cause = fmt.Sprintf("it is dialled on %s, and Muster's container is only on %s, from which that bridge cannot be reached", chosen.Name, strings.Join(m.ownNetworks, ", "))
		doubt.Fix = "attach it to a network of the proxies; if they do reach this one, name it with the label " + networkLabel + " or with --docker-network"
	case len(candidates) > 1 && chosen != preferred:
		doubt.Cause = fmt.Sprintf("it is on the networks %s, and is dialled on %s, which proxies may not reach", names, chosen.Name)
		doubt.Fix = "name the right one with the label " + networkLabel + ", or for all containers with --docker-network"
	default:
		doubt = nil
	}
	return chosen, doubt
}

// likeliest returns the network that proxies are most likely to reach. Each test narrows the candidates, unless none passes it.
func (m *mapper) likeliest(candidates []attachment, preferred attachment, owner *wireContainer) attachment {
	first := owner.HostConfig.NetworkMode
	if first == "default" {
		first = "bridge"
	}
	for _, passes := range []func(attachment) bool{
		func(a attachment) bool { return a == preferred },
		func(a attachment) bool { return slices.Contains(m.ownNetworks, a.Name) },
		func(a attachment) bool { return !a.Internal },
		// A host reaches its bridges, and mostly neither its macvlan nor its overlay networks.
		attachment.isBridge,
		// With this, a network that is attached later does not take the traffic just by its name.
		func(a attachment) bool { return a.Name == first || a.id == first },
	} {
		if slices.ContainsFunc(candidates, passes) {
			candidates = lists.Filter(candidates, passes)
		}
	}
	return candidates[0]
}
