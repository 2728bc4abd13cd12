package nomad

import (
	"context"
	"encoding/json"

	"github.com/muster/muster/internal/auth"
)

// workloadReads are two for new identities, and two for those that are checked again.
const workloadReads = 4

var _ auth.Nomad = source{}

// SigningKeys returns the JWKS with which Nomad signs workload identities.
func (s source) SigningKeys(ctx context.Context) ([]byte, error) {
	keys, _, err := get[json.RawMessage](ctx, s.client, request{path: "/.well-known/jwks.json"})
	return keys, err
}

// Runs reports whether an allocation is on its client. That includes one that is told to stop, whose proxy still has work to
// finish.
func (s source) Runs(ctx context.Context, namespace, id string) (bool, error) {
	if !s.client.wants(namespace) {
		return false, nil
	}
	found, err := find[wireAllocation](ctx, s.client, allocationRef(namespace, id).request(0))
	return found != nil && found.Namespace == namespace && found.onClient(), err
}
