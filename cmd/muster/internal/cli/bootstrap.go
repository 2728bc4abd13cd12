package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/envoyconf"
)

// proxyGroups has Rules so that the flags of serve can be passed as they are.
const proxyGroups = config.Sources | config.Rules | config.Identity | config.Bootstrap | config.Launch

func bootstrapCommand() *cobra.Command {
	var output documentOutput
	command := withConfig(&cobra.Command{
		Use:   "bootstrap",
		Short: "Write one proxy's Envoy bootstrap",
		Long: `Write one proxy's Envoy bootstrap. No server has to be running.

Given a source, the sidecar is looked up now, and one that is unknown or ambiguous is an error.
Without one, the server looks it up when Envoy connects.`,
		Example: `  muster bootstrap --sidecar-for web-1 --consul 127.0.0.1:8500 -o envoy.json
  muster bootstrap --gateway edge --format yaml`,
	}, proxyGroups, func(command *cobra.Command, c *config.Config, _ []string) error {
		if err := output.validate(); err != nil {
			return err
		}
		options, err := bootstrapOptions(command.Context(), c)
		if err != nil {
			return err
		}
		result, err := bootstrap.Config(options)
		if err != nil {
			return err
		}
		document, err := envoyconf.JSON(result)
		if err != nil {
			return err
		}
		return output.write(command, document)
	})
	output.addFlags(command)
	return command
}

func bootstrapOptions(ctx context.Context, c *config.Config) (bootstrap.Options, error) {
	options := bootstrap.Options{Identity: c.Proxy, Protocol: c.Envoy.XDSProtocol, AdminAddress: c.Envoy.AdminAddr.String()}
	for _, address := range c.XDSAddrs {
		options.Servers = append(options.Servers, address.String())
	}
	if _, err := bootstrap.Config(options); err != nil {
		return options, config.Usagef("%w", err)
	}
	if c.Proxy.Gateway != "" || !c.HasSource() {
		return options, nil
	}
	p, err := readSources(ctx, c)
	if err != nil {
		return options, err
	}
	key, err := p.FindSidecar(c.Proxy)
	if err != nil {
		return options, err
	}
	options.Service = key.Service.String()
	// In a file, two services on one node may use one ID; the name that was given then says more.
	exact := catalog.ProxyIdentity{ID: key.ProxyID, Node: key.Node}
	if _, err := p.FindSidecar(exact); err == nil && c.Proxy.Allocation == "" {
		options.Identity = exact
	}
	return options, nil
}
