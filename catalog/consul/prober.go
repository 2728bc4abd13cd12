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

func (p *prober) probe(ctx context.Context) error {
	index, err := p.client.catalogIndex(ctx)
	p.index.Store(index)
	return err
}

// start probes until the function that it returns is called, and signals wake after each probe.
func (p *prober) start(ctx context.Context, wake chan<- struct{}) (stop func()) {
	return remote.Start(ctx, func(ctx context.Context) { p.Run(ctx, wake) })
}
