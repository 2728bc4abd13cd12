package consul

import (
	"context"
	"fmt"
)

// EnvoyVersion returns the newest Envoy that the agent supports, such as "1.39.1". It is empty for
// a Consul before 1.9, which has no such list. The token needs agent:read.
func (s source) EnvoyVersion(ctx context.Context) (string, error) {
	defer s.client.closeIdleConnections()
	defer s.prober.client.closeIdleConnections()
	type wireAgent struct {
		XDS struct{ SupportedProxies struct{ Envoy []string } }
	}
	var agent wireAgent
	err := s.prober.Attempt(ctx, func(ctx context.Context) (err error) {
		agent, _, err = get[wireAgent](ctx, s.client, "agent/self", 0)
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
