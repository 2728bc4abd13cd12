package consul

import (
	"cmp"
	"context"
	"fmt"
)

// EnvoyVersion returns the newest Envoy that the agent supports, such as "1.39.1". It is empty for
// a Consul before 1.9, which has no such list. The token needs agent:read.
func (s source) EnvoyVersion(ctx context.Context) (string, error) {
	defer s.client.servers.CloseIdleConnections()
	var agent wireAgent
	err := s.client.prober.Attempt(ctx, func(ctx context.Context) (err error) {
		agent, _, err = get[wireAgent](ctx, s.client, "agent/self", 0)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("consul: %w", err)
	}
	return cmp.Or(agent.XDS.SupportedProxies.Envoy...), nil
}
