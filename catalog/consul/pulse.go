package consul

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/muster/muster/catalog/internal/remote"
)

// pulse probes on a connection of its own, so that no other work can make Consul look silent.
type pulse struct {
	*remote.Pulse
	client *client
	// index is the catalog's, as of the last probe.
	index atomic.Uint64
}

func newPulse(c *client) (_ *pulse, err error) {
	p := &pulse{}
	p.Pulse = remote.NewPulse(c.address, func(ctx context.Context) error {
		index, err := p.client.probe(ctx)
		p.index.Store(index)
		return err
	})
	p.client, err = c.within(1)
	return p, err
}

// start returns the function that waits for the end of the probes, which comes with that of ctx.
func (p *pulse) start(ctx context.Context, news chan<- struct{}) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx, news) })
	return running.Wait
}
