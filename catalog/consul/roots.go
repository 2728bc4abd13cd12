package consul

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/model/mesh"
)

// readRoots waits for a change of the roots, and stores them. It asks the servers, since the agent's cache of the roots
// hides errors.
func (a *accessFollower) readRoots(ctx context.Context, index uint64) (uint64, error) {
	wire, meta, err := get[api.CARootList](ctx, a.client, "connect/ca/roots", index)
	if errors.Is(err, errCAStarting) && !a.connectOn {
		// The authority of a later Consul may take any time to start, and the catalog need not wait.
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	trust := mapRoots(wire)
	if trust.Domain == "" || trust.Active == "" {
		return meta.LastIndex, nil
	}
	if a.datacenter == "" {
		nodes, err := a.client.readNodes(ctx)
		if err != nil {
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
	a.noteIndex("roots", &a.rootsIndex, meta.LastIndex)
	return meta.LastIndex, nil
}

func mapRoots(w api.CARootList) mesh.Trust {
	trust := mesh.Trust{Domain: w.TrustDomain}
	var roots []string
	for _, root := range withoutNulls(w.Roots) {
		certificate := strings.TrimSpace(root.RootCertPEM) + "\n"
		roots = append(roots, certificate)
		if root.Active {
			trust.Active = certificate
		}
	}
	slices.Sort(roots)
	trust.Roots = strings.Join(roots, "")
	return trust
}
