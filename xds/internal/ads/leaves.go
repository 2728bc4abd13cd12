package ads

import (
	"context"
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/certs"
)

// leafLeases keep the certificates of the identities in a stream's view fresh, for as long as it needs them.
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
func (l *leafLeases) set(leaves *certs.Store, wanted []mesh.Identity) {
	for _, id := range wanted {
		if l.releases[id] == nil {
			if l.releases == nil {
				l.releases = map[mesh.Identity]func(){}
			}
			l.releases[id] = leaves.Acquire(id, l.token)
		}
	}
	for id, release := range l.releases {
		if !slices.Contains(wanted, id) {
			release()
			delete(l.releases, id)
		}
	}
}
