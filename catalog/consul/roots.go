package consul

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/mesh"
)

type wireRoots struct {
	TrustDomain string
	Roots       []struct {
		RootCert string
		Active   bool
	}
}

func connectIsOff(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && (r.status == http.StatusNotFound || strings.Contains(r.text, "Connect must be enabled"))
}

// readRoots asks the servers, since the agent's cache of the roots hides errors.
func (a *accessFollower) readRoots(ctx context.Context, index uint64) (uint64, error) {
	wire, index, err := get[wireRoots](ctx, a.client, "connect/ca/roots", index)
	if r, ok := errors.AsType[*refusal](err); ok && strings.Contains(r.text, "not finished initializing") && !a.connectOn {
		// The authority of a later Consul may take any time to start, and the catalog need not wait.
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	trust := wire.trust()
	if trust.Domain == "" || trust.Active == "" {
		return index, nil
	}
	if a.datacenter == "" {
		nodes, _, err := get[[]wireNode](ctx, a.client, "catalog/nodes", 0)
		if err := cmp.Or(err, (&follower{client: a.client}).requireNodes(nodes)); err != nil {
			return 0, err
		}
		a.datacenter = nodes[0].Datacenter
	}
	trust.Datacenter = a.datacenter
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.trust.Domain != "" && a.trust.Domain != trust.Domain {
		a.suspect = "its trust domain has changed"
	}
	a.trust = trust
	a.noteIndex("roots", &a.rootsIndex, index)
	return index, nil
}

func (w wireRoots) trust() mesh.Trust {
	trust := mesh.Trust{Domain: w.TrustDomain}
	var roots []string
	for _, root := range w.Roots {
		certificate := strings.TrimSpace(root.RootCert) + "\n"
		if roots = append(roots, certificate); root.Active {
			trust.Active = certificate
		}
	}
	slices.Sort(roots)
	trust.Roots = strings.Join(roots, "")
	return trust
}
