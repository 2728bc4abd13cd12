package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/netip"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// compiledChain has a service's two discovery chains: routed is for HTTP callers, and direct for those that speak TCP.
type compiledChain struct {
	routed, direct *api.CompiledDiscoveryChain
	// splits has, for each splitter node of routed, the fields that the client's type lacks.
	splits     wireSplitters
	virtualIPs []netip.Addr
	// refused says that there are none because the token may not read them.
	refused bool
	// fault is why Consul cannot compile the entries. Any chains are then older ones.
	fault error
}

// chainFault is an error in one service's entries, as against one of Consul itself.
type chainFault struct{ error }

func isChainFault(err error) bool {
	_, ok := errors.AsType[chainFault](err)
	return ok
}

// chain reads a discovery chain, and returns a [chainFault] if its entries are wrong. That and an outage are both a 500, but
// a fault comes again after Consul has answered for a name that has no entries.
func (c *client) chain(ctx context.Context, name catalog.ServiceName, protocol string) (*api.CompiledDiscoveryChain, error) {
	chain, first := c.readChain(ctx, name, protocol)
	if remote.StatusOf(first) != http.StatusInternalServerError || connectIsOff(first) {
		return chain, first
	}
	if _, err := c.readChain(ctx, serviceName(unusedName), ""); err != nil && !lacksRights(err) {
		return nil, first
	}
	chain, err := c.readChain(ctx, name, protocol)
	if errors.Is(err, first) {
		return nil, chainFault{err}
	}
	return chain, err
}

func (c *client) readChain(ctx context.Context, name catalog.ServiceName, protocol string) (*api.CompiledDiscoveryChain, error) {
	asked := &api.DiscoveryChainOptions{EvaluateInDatacenter: name.Datacenter, OverrideProtocol: protocol}
	answer, _, err := call(ctx, c, 0, catalogHint, func(options *api.QueryOptions) (*api.DiscoveryChainResponse, *api.QueryMeta, error) {
		return c.api.DiscoveryChain().Get(name.Name, asked, options)
	})
	if err != nil {
		return nil, err
	}
	return cmp.Or(answer.Chain, &api.CompiledDiscoveryChain{}), nil
}

// compile reads both chains of a service. They are one where there is no router or splitter.
func (c *client) compile(ctx context.Context, name catalog.ServiceName) (chain compiledChain, err error) {
	chain.routed, err = c.chain(ctx, name, "")
	if err != nil {
		return chain, err
	}
	chain.virtualIPs, err = c.readVirtualIPs(ctx, name)
	if err != nil {
		return chain, err
	}
	chain.direct = chain.routed
	if nodeOf(chain.routed, chain.routed.StartNode).Resolver == nil {
		chain.direct, err = c.chain(ctx, name, string(catalog.TCP))
		if err != nil {
			return chain, err
		}
		chain.splits, err = c.readSplits(ctx, name, chain.routed)
	}
	return chain, err
}

// readSplits reads a chain once more if it has a splitter, for the headers of each split. They are
// the same in whichever datacenter the chain is compiled for.
func (c *client) readSplits(ctx context.Context, name catalog.ServiceName, chain *api.CompiledDiscoveryChain) (nodes wireSplitters, err error) {
	for id := range chain.Nodes {
		splits := nodeOf(chain, id).Splits
		if len(splits) == 0 {
			continue
		}
		if nodes == nil {
			answer, _, err := get[struct{ Chain struct{ Nodes wireSplitters } }](ctx, c, "discovery-chain/"+name.Name, 0)
			if err != nil {
				return nil, err
			}
			nodes = answer.Chain.Nodes
		}
		if len(nodes[id].Splits) != len(splits) {
			// The edit that came between the two reads also has the chain read again.
			return nil, chainFault{errors.New("a splitter changed while it was read")}
		}
	}
	return nodes, nil
}

// nodeOf returns a node of a chain, or an empty one.
func nodeOf(chain *api.CompiledDiscoveryChain, name string) *api.DiscoveryGraphNode {
	return cmp.Or(chain.Nodes[name], &api.DiscoveryGraphNode{})
}

// keepHiddenEntries keeps the entries that are missing only because the token has lost its right to them.
// A list says nothing of that, but a chain takes the same right, and is refused without it.
func (t *trafficFollower) keepHiddenEntries(ctx context.Context, listed entries) (kept entries, refused nameSet, err error) {
	var missing []entryKey
	for key := range t.entries {
		if listed[key] == nil && key.needsServiceRead() && fitsInURL(key.name) {
			missing = append(missing, key)
		}
	}
	hidden, err := remote.ReadAll(ctx, parallelReads, missing, func(ctx context.Context, key entryKey) (bool, error) {
		_, err := t.client.chain(ctx, serviceName(t.entries[key].Name), "")
		if lacksRights(err) || connectIsOff(err) || isChainFault(err) {
			return lacksRights(err), nil
		}
		return false, err
	})
	kept, refused = maps.Clone(listed), nameSet{}
	for i := range hidden {
		if key := missing[i]; hidden[i] {
			kept[key], refused[t.entries[key].Name] = t.entries[key], true
		}
	}
	return kept, refused, err
}

// readChains reads the chains that next needs and lacks, and drops the rest. One that is refused or faulty keeps its last
// form.
func (t *trafficFollower) readChains(ctx context.Context, next *trafficState, asked map[catalog.ServiceName]bool) error {
	names := maps.Clone(asked)
	for key := range next.entries {
		names[serviceName(key.name)] = true
	}
	chains, refused := map[catalog.ServiceName]compiledChain{}, nameSet{}
	var missing []catalog.ServiceName
	for name := range names {
		if chain, known := next.chains[name]; known {
			chains[name] = chain
		} else if next.entries.hasChain(name.Name) && fitsInURL(name.Name) {
			missing = append(missing, name)
		}
	}
	answers, err := remote.ReadAll(ctx, parallelReads, missing, func(ctx context.Context, name catalog.ServiceName) (compiledChain, error) {
		chain, err := t.client.compile(ctx, name)
		if lacksRights(err) || connectIsOff(err) {
			return compiledChain{refused: lacksRights(err)}, nil
		} else if isChainFault(err) {
			return compiledChain{fault: err}, nil
		}
		return chain, err
	})
	maps.Copy(refused, next.refused)
	for i, chain := range answers {
		name := missing[i]
		if chain.refused {
			chain, refused[name.Name] = t.chains[name], true
		} else if chain.fault != nil {
			last := t.chains[name]
			chain.routed, chain.direct, chain.splits, chain.virtualIPs = last.routed, last.direct, last.splits, last.virtualIPs
		}
		if chain.direct != nil || chain.fault != nil {
			chains[name] = chain
		}
	}
	next.chains, next.refused = chains, refused
	return err
}
