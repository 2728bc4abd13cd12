package cli

import (
	"context"
	"fmt"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/netaddr"
)

// adminAddrs returns the admin API of each replica: those that --admin-addr lists, or the instances of the service that it names.
func adminAddrs(ctx context.Context, c *config.Config) ([]netaddr.Address, error) {
	if c.AdminService.Name == "" {
		return c.AdminAddrs(), nil
	}
	addresses, err := admin.LookUp(ctx, c.AdminService.Catalog, c.AdminService.Name)
	if err != nil {
		return nil, fmt.Errorf("--admin-addr %s: %w", c.AdminService, err)
	}
	return addresses, nil
}

// adminClient returns a client for a question that any replica can answer.
func adminClient(ctx context.Context, c *config.Config) (*admin.Client, error) {
	addresses, err := adminAddrs(ctx, c)
	if err != nil {
		return nil, err
	}
	return admin.FirstReady(ctx, addresses, c.AdminTokenFile), nil
}

// adminReplicas returns all the replicas, for a question about what their proxies report.
func adminReplicas(ctx context.Context, c *config.Config) (admin.Replicas, error) {
	addresses, err := adminAddrs(ctx, c)
	return admin.Replicas{Addresses: addresses, TokenFile: c.AdminTokenFile}, err
}
