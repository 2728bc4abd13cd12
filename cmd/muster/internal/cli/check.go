package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/pipeline"
)

type checkResult struct {
	Problems []catalog.Problem `json:"problems"`
}

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Read the configuration and sources once, and list problems; exit 1 if there are any",
		Example: `  muster check --config muster.yaml
  muster check --consul 127.0.0.1:8500 --gateway edge=:8080 --json`,
	}
	loader := config.NewLoader(command.Flags(), config.Sources|config.Rules|config.Listening)
	asJSON := command.Flags().Bool("json", false, "write JSON")
	return withRun(command, func(command *cobra.Command, _ []string) error {
		problems, err := check(command.Context(), loader)
		if _, misused := errors.AsType[config.UsageError](err); misused || command.Context().Err() != nil {
			return err
		}
		if err != nil {
			problems = []catalog.Problem{{Subject: "configuration", Source: "config", Cause: err.Error(), Fix: "correct it; the server would not start"}}
		}
		err = printResult(command.OutOrStdout(), checkResult{problems}, *asJSON, func(r checkResult) string { return describeProblems(r.Problems) })
		if err == nil && len(problems) > 0 {
			err = fmt.Errorf("found %s", plural(len(problems), "problem"))
		}
		return err
	})
}

func check(ctx context.Context, loader *config.Loader) ([]catalog.Problem, error) {
	c, err := loader.Load()
	if err != nil {
		return nil, err
	}
	if err := pipeline.CheckExposure(c); err != nil {
		return nil, err
	}
	if !c.HasSource() {
		// The sources of a configuration may be meant to come from flags.
		if _, err := pipeline.Gateways(c); err != nil || loader.ReadsFile() {
			return []catalog.Problem{}, err
		}
		return nil, errNoSource
	}
	p, err := readSources(ctx, c)
	// A source that cannot be read is among the problems.
	if p == nil || ctx.Err() != nil {
		return nil, err
	}
	return p.Problems(), nil
}
