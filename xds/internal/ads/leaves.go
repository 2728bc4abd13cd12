package ads

import (
	"context"
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/model/mesh"
)

// Leaves keeps the certificates of identities fresh, for as long as some stream needs them.
type Leaves interface {
	Acquire(id mesh.Identity, token string) (release func())
}

// leafLeases are a stream's claims on the leaves of the identities in its view.
type leafLeases struct {
	token    string
	releases map[mesh.Identity]func()
}

// consulToken returns the client's token, with which its leaves are asked of Consul.
func consulToken(ctx context.Context, principal *auth.Principal) string {
	if principal != nil {
		return principal.ConsulToken()
	}
	if values := metadata.ValueFromIncomingContext(ctx, xdstoken.Header); len(values) > 0 {
		return values[0]
	}
	return ""
}

// set acquires the leaves that are wanted, and releases all others.
func (h *leafLeases) set(leaves Leaves, wanted []mesh.Identity) {
	for _, id := range wanted {
		if h.releases[id] == nil {
			if h.releases == nil {
				h.releases = map[mesh.Identity]func(){}
			}
			h.releases[id] = leaves.Acquire(id, h.token)
		}
	}
	for id, release := range h.releases {
		if !slices.Contains(wanted, id) {
			release()
			delete(h.releases, id)
		}
	}
}
