package nomad

import (
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

// errNewNamespace ends a stream that has to be opened again. Nomad 1.11 fixes the namespaces of a stream when it opens, and
// sends no event for a new one.
var errNewNamespace = errors.New("there is a new namespace")

type wireNamespace struct{ Name string }

// readNamespaces returns those that the token may see, or none if that cannot be read.
func (c *client) readNamespaces(ctx context.Context) []wireNamespace {
	all, _, _ := get[[]wireNamespace](ctx, c, request{path: "/v1/namespaces"}) // The stream and the probe report a failing server.
	return all
}

// awaitNewNamespace returns once a namespace that is to be read is not among the known ones, or ctx has ended.
func (c *client) awaitNewNamespace(ctx context.Context, known []wireNamespace) {
	isNew := func(n wireNamespace) bool { return c.wants(n.Name) && !slices.Contains(known, n) }
	for {
		wakeup.Sleep(ctx, remote.ConfirmInterval)
		if ctx.Err() != nil || slices.ContainsFunc(c.readNamespaces(ctx), isNew) {
			return
		}
	}
}
