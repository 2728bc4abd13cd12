package ads

import (
	"context"
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/model/mesh"
)

// Leaves keeps certificates fresh for as long as they are held.
type Leaves interface {
	Hold(id mesh.Identity, token string) (release func())
}

// leafLeases are those of the identities in the view that a stream has been given.
type leafLeases struct {
	token    string
	releases map[mesh.Identity]func()
}

func consulToken(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, xdstoken.Header); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h *leafLeases) set(leaves Leaves, wanted []mesh.Identity) {
	for _, id := range wanted {
		if h.releases[id] == nil {
			if h.releases == nil {
				h.releases = map[mesh.Identity]func(){}
			}
			h.releases[id] = leaves.Hold(id, h.token)
		}
	}
	for id, release := range h.releases {
		if !slices.Contains(wanted, id) {
			release()
			delete(h.releases, id)
		}
	}
}
