package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/taskapi"
)

// discoveryFlags have a proxy in a Nomad task take the xDS servers, their CA and its token from Nomad.
type discoveryFlags struct{ service, caVariable, tokenVariable string }

func (d *discoveryFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&d.service, "xds-service", "", "in a Nomad task: the xDS servers are the instances of the service `NAME`, or NAMESPACE/NAME")
	flags.StringVar(&d.caVariable, "xds-ca-variable", "", "in a Nomad task: their CA is the item xds_ca of the variable `NAME`")
	flags.StringVar(&d.tokenVariable, "token-variable", "", "in a Nomad task: the proxy's token is the item xds_token of the variable `NAME`, if it has one")
}

// commandFunc is the work of a command that has settings.
type commandFunc = func(*cobra.Command, *config.Config, []string) error

// before returns work that follows Nomad for as long as run lasts, and starts run with settings that name the resulting files.
// If a signal comes while it waits for those, it calls stopped instead.
func (d *discoveryFlags) before(run commandFunc, stopped func(context.Context, *config.Config)) commandFunc {
	return func(command *cobra.Command, c *config.Config, args []string) error {
		if *d == (discoveryFlags{}) {
			return run(command, c, args)
		}
		client, err := taskapi.New(newLogger(c, c.Verbosity))
		if err != nil {
			return fmt.Errorf("cannot ask Nomad for the xDS servers or their CA: %w", err)
		}
		var mirrors sync.WaitGroup
		defer mirrors.Wait()
		// A proxy that drains still follows the servers.
		following, stop := context.WithCancel(context.WithoutCancel(command.Context()))
		defer stop()
		found := d.find(command.Context(), *c, client.Secrets, func(source taskapi.Source, path string, answered func()) {
			mirrors.Go(func() { client.Mirror(following, source, path, answered) })
		})
		if command.Context().Err() != nil {
			stopped(following, c)
			return nil
		}
		return run(command, &found, args)
	}
}

// find starts a mirror in a folder for each flag, and returns the settings with their files. It waits for the CA, and for
// Nomad to say whether there is a token. The relay waits for the servers by itself.
func (d *discoveryFlags) find(ctx context.Context, c config.Config, folder string, mirror func(taskapi.Source, string, func())) config.Config {
	if d.service != "" {
		name := catalog.ParseServiceName(d.service, catalog.DefaultNamespace)
		c.XDSList = filepath.Join(folder, "muster-servers")
		mirror(taskapi.Addresses(name.Namespace, name.Name), c.XDSList, func() {})
	}
	// item returns the path of an item's file, or "" if there is none. One from before the task's restart will do.
	item := func(variable, name string, required bool) string {
		path := filepath.Join(folder, "muster-"+name)
		waiting, settle := context.WithCancel(ctx)
		mirror(taskapi.Item(variable, name), path, func() {
			if !required || exists(path) {
				settle()
			}
		})
		if !exists(path) {
			<-waiting.Done()
		}
		settle()
		if !exists(path) {
			return ""
		}
		return path
	}
	if d.caVariable != "" {
		c.Envoy.XDS.CAFile = item(d.caVariable, "xds_ca", true)
	}
	if d.tokenVariable != "" {
		c.Envoy.XDS.TokenFile = item(d.tokenVariable, "xds_token", false)
	}
	return c
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
