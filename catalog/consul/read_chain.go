package consul

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// compiledChain has a service's two discovery chains: routed is for HTTP callers, and direct for those that speak TCP.
type compiledChain struct {
	routed, direct *api.CompiledDiscoveryChain
	// splits has, for each splitter node of routed, the fields that the client's type lacks.
	splits wireSplitters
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
			answer, _, err := get[wireChain](ctx, c, "discovery-chain/"+name.Name, 0)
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
