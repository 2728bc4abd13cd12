package consul

import (
	"context"
	"fmt"

	"github.com/muster/muster/catalog/internal/remote"
)

// EnvoyVersion returns the newest Envoy that the agent supports, such as "1.39.1". It is empty for
// a Consul before 1.9, which has no such list. The token needs agent:read.
func (s source) EnvoyVersion(ctx context.Context) (string, error) {
	c := s.client
	defer c.closeIdleConnections()
	type wireAgent struct {
		XDS struct{ SupportedProxies struct{ Envoy []string } }
	}
	var agent wireAgent
	probe := func(ctx context.Context) error { _, err := c.probe(ctx); return err }
	err := remote.NewProber(c.servers, probe).Attempt(ctx, func(ctx context.Context) (err error) {
		agent, _, err = get[wireAgent](ctx, c, "agent/self", 0)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("consul: %w", err)
	}
	if versions := agent.XDS.SupportedProxies.Envoy; len(versions) > 0 {
		return versions[0], nil
	}
	return "", nil
}
