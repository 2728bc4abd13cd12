package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/pipeline"
)

type checkResult struct {
	Problems []catalog.Problem `json:"problems"`
	// Warnings matter only to some ways of starting proxies, so they do not fail the check.
	Warnings []catalog.Problem `json:"warnings"`
}

func (r checkResult) describe() string {
	if len(r.Warnings) == 0 {
		return describeProblems(r.Problems)
	}
	return describeProblems(r.Problems) + "\nWarnings:\n" + describeProblems(r.Warnings)
}

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Read the configuration and sources once, and list problems; exit 1 if there are any",
		Example: `  muster check --config muster.yaml
  muster check --consul 127.0.0.1:8500 --gateway edge=:8080 --json
  muster check --consul 127.0.0.1:8500 --dialect traefik`,
	}
	loader := config.NewLoader(command.Flags(), config.Sources|config.Rules|config.Listening|config.Survey)
	asJSON := command.Flags().Bool("json", false, "write JSON")
	return withRun(command, func(command *cobra.Command, _ []string) error {
		result := checkResult{Problems: []catalog.Problem{}, Warnings: []catalog.Problem{}}
		err := result.fill(command.Context(), loader)
		if _, misused := errors.AsType[config.UsageError](err); misused || command.Context().Err() != nil {
			return err
		}
		if err != nil {
			result.Problems = []catalog.Problem{{Subject: "configuration", Source: "config", Cause: err.Error(), Fix: "correct it; the server would not start"}}
		}
		err = printResult(command.OutOrStdout(), result, *asJSON, checkResult.describe)
		if err == nil && len(result.Problems) > 0 {
			err = fmt.Errorf("found %s", plural(len(result.Problems), "problem"))
		}
		return err
	})
}

func (r *checkResult) fill(ctx context.Context, loader *config.Loader) error {
	c, err := loader.Load()
	if err != nil {
		return err
	}
	if err := pipeline.CheckExposure(c); err != nil {
		return err
	}
	if !c.HasSource() {
		// The sources of a configuration may be meant to come from flags.
		if err := pipeline.Check(c); err != nil || loader.ReadsFile() {
			return err
		}
		return errNoSource
	}
	p, err := readSources(ctx, c)
	// A source that cannot be read is among the problems.
	if p == nil || ctx.Err() != nil {
		return err
	}
	r.Problems = p.Problems()
	r.Warnings = p.TaskImageWarnings(sync.OnceValue(func() string { return pipeline.EnvoyVersion(ctx, c) }))
	return nil
}
