package consul

import (
	"context"
	"sync/atomic"

	"github.com/muster/muster/catalog/internal/remote"
)

// prober is a [remote.Prober] with a connection of its own, so that no other work can make Consul look silent.
type prober struct {
	*remote.Prober
	client *client
	// index is the catalog's, as of the last probe.
	index atomic.Uint64
}

func newProber(c *client) (_ *prober, err error) {
	p := &prober{}
	p.Prober = remote.NewProber(c.servers, func(ctx context.Context) error {
		index, err := p.client.probe(ctx)
		p.index.Store(index)
		return err
	})
	p.client, err = c.withConnections(1)
	return p, err
}

// start probes until the function that it returns is called, and signals wake after each probe.
func (p *prober) start(ctx context.Context, wake chan<- struct{}) (stop func()) {
	return remote.Start(ctx, func(ctx context.Context) { p.Run(ctx, wake) })
}
