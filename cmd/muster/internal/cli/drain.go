package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/override"
)

func drainCommand() *cobra.Command {
	request := admin.OverrideRequest{Target: override.Target{Kind: override.Drain}}
	command := withConfig(&cobra.Command{
		Use:   "drain",
		Short: "Send an instance or a node no more traffic, without stopping it",
		Long: `Send an instance, or every instance on a node, no more traffic. Open requests finish, and the instances keep running.
It refuses to take the last instance of a service. If the others fail later, a drained one serves again, unless it was forced.`,
		Example: `  muster drain --instance api-2 --reason "disk errors" --for 30m
  muster drain --node worker-3 --admin-addr nomad://muster-admin --admin-token-file admin.token
  muster drain --undo --instance api-2`,
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		// An empty variable in a script must not turn the drain of an instance into that of its node.
		if command.Flags().Changed("instance") && request.Instance == "" {
			return config.Usagef("--instance is empty")
		}
		return steer(command, c, request)
	})
	flags := command.Flags()
	flags.StringVar(&request.Instance, "instance", "", "the instance, or the Nomad allocation, with this `ID`")
	flags.StringVar(&request.Node, "node", "", "every instance on the node with this `NAME`; with --instance, the node of that instance")
	flags.BoolVar(&request.Force, "force", false, "drain it even if its service is left with no instance, now or later")
	addOverrideFlags(command, &request)
	return command
}

// checkDrain asks every replica whether it would refuse a drain, so that none carries out what another does not. It returns the
// target as they have resolved it.
func checkDrain(ctx context.Context, replicas replicaSet, request admin.OverrideRequest) (override.Target, error) {
	request.DryRun = true
	answers := replicas.ask(ctx, request)
	target, checked := request.Target, request.Force
	var failures []error
	for _, answer := range answers {
		switch result := answer.Value; {
		case answer.Err != nil:
			failures = append(failures, notTold(answer))
		case result.Refusal != "":
			return target, fmt.Errorf("nothing is drained: %s%s", replicas.prefix(answer), result.Refusal)
		case len(result.Instances) > 0:
			target, checked = result.Overrides[0].Target, true
		case !request.Force:
			failures = append(failures, fmt.Errorf("%s has not read its sources, and cannot tell what that would leave; --force drains it all the same", answer.Address))
		}
	}
	if !checked {
		return target, errors.Join(failures...)
	}
	return target, nil
}
