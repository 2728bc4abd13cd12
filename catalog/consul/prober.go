package consul

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/muster/muster/catalog/internal/remote"
)

// prober probes on a connection of its own, so that no other work can make Consul look silent.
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

// start returns the function that waits for the end of the probes, which comes with that of ctx.
func (p *prober) start(ctx context.Context, wake chan<- struct{}) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx, wake) })
	return running.Wait
}
