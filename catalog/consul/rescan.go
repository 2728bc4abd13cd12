package consul

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
)

const (
	// rescanBatch is how many reads a rescan makes in one step. It is small, so that a change never waits long behind it.
	rescanBatch = 4 * parallelReads
	// rescanDelay puts off a rescan that will probably find nothing, as the change is accounted for. The change gets to the
	// proxies first, and a burst of them shares one rescan.
	rescanDelay = 200 * time.Millisecond
)

// rescan is a read of every node or every service, in batches. It finds the registrations that were edited in place, which
// no blocking query names.
type rescan struct {
	wanted       bool
	nodes, names []string
	// busy is the time that the last rescan has cost Consul. The next one leaves it as long a rest.
	busy      time.Duration
	restUntil time.Time
}

func (s *rescan) running() bool { return len(s.nodes)+len(s.names) > 0 }

// planRescan starts a rescan if one is due, by node or by name, whichever takes fewer requests.
func (f *follower) planRescan() {
	s := &f.rescan
	if !s.wanted || s.running() || time.Now().Before(s.restUntil) {
		return
	}
	*s = rescan{}
	oddNode := slices.ContainsFunc(f.nodes, func(node wireNode) bool { return !fitsInURL(node.Node) })
	if oddNode || len(f.store.byName) < len(f.nodes) {
		s.names = slices.Collect(maps.Keys(f.store.byName))
		return
	}
	for _, node := range f.nodes {
		s.nodes = append(s.nodes, node.Node)
	}
}

// continueRescan reads the next batch.
func (f *follower) continueRescan(ctx context.Context) error {
	s, start := &f.rescan, time.Now()
	names := s.names[:min(rescanBatch, len(s.names))]
	if err := f.readServices(ctx, names); err != nil {
		return err
	}
	nodes := s.nodes[:min(rescanBatch, len(s.nodes))]
	if err := f.client.readNodeServices(ctx, nodes, f.store.compareNodeServices); err != nil {
		return err
	}
	s.names, s.nodes = s.names[len(names):], s.nodes[len(nodes):]
	s.busy += time.Since(start)
	s.restUntil = time.Now().Add(s.busy)
	return nil
}

// readNodeServices reads the services of each node, and applies the answers only if all of them arrive.
func (c *client) readNodeServices(ctx context.Context, nodes []string, apply func(node string, listed wireNodeServices)) error {
	answers, err := remote.ReadAll(ctx, parallelReads, nodes, func(ctx context.Context, node string) (listed wireNodeServices, err error) {
		if fitsInURL(node) {
			listed, _, err = get[wireNodeServices](ctx, c, nodeServicesPath+node, 0)
		}
		return listed, err
	})
	for i, listed := range answers {
		apply(nodes[i], listed)
	}
	return err
}
