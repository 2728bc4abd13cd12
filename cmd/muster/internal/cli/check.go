package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/pipeline"
)

type checkResult struct {
	Problems []catalog.Problem `json:"problems"`
	// Warnings matter only to some ways of starting proxies, or are not certain, so they do not fail the check.
	Warnings []catalog.Problem `json:"warnings"`
}

func (t terminal) findings(r checkResult) string {
	if len(r.Warnings) == 0 {
		return t.problems(r.Problems, red)
	}
	return t.problems(r.Problems, red) + "\nWarnings:\n" + t.problems(r.Warnings, yellow)
}

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check [FILE...]",
		Short: "List the problems of the configuration and sources, or of a deploy; exit 1 if there are any",
		Long: `Read the configuration and the sources once, and list problems; exit 1 if there are any.

Each FILE is a Nomad job, a Consul service definition or a Marathon app, and - is standard input.
Given any, check shows the routes that deploying them would give, and only the problems that they
would have or cause. Nothing is deployed.`,
		Example: `  muster check --config muster.yaml
  muster check --consul 127.0.0.1:8500 --dialect traefik
  muster check --config muster.yaml web.nomad.hcl
  nomad job run -output -var version=2 web.nomad.hcl | muster check --config muster.yaml -
  muster check --consul 127.0.0.1:8500 --gateway edge=:8080 --json api.json`,
		Args: cobra.ArbitraryArgs,
	}
	loader := config.NewLoader(command.Flags(), config.Sources|config.Rules|config.Listening|config.Survey)
	asJSON := command.Flags().Bool("json", false, "write JSON")
	return withRun(command, func(command *cobra.Command, paths []string) error {
		if len(paths) > 0 {
			return checkDeploy(command, loader, paths, *asJSON)
		}
		result := checkResult{Problems: []catalog.Problem{}, Warnings: []catalog.Problem{}}
		err := result.fill(command.Context(), loader)
		if _, misused := errors.AsType[config.UsageError](err); misused || command.Context().Err() != nil {
			return err
		}
		if err != nil {
			result.Problems = []catalog.Problem{{Subject: "configuration", Source: "config", Cause: err.Error(), Fix: "correct it; the server would not start"}}
		}
		return failIfAny(result.Problems, printResult(command.OutOrStdout(), result, *asJSON, terminalOf(command.OutOrStdout()).findings))
	})
}

func failIfAny(problems []catalog.Problem, err error) error {
	if err == nil && len(problems) > 0 {
		return fmt.Errorf("found %s", plural(len(problems), "problem"))
	}
	return err
}

func checkDeploy(command *cobra.Command, loader *config.Loader, paths []string, asJSON bool) error {
	c, err := loader.Load()
	if err != nil {
		return err
	}
	if !loader.ReadsFile() {
		c.ImplyFleet()
	}
	report, err := pipeline.CheckDeploy(command.Context(), c, paths)
	if err != nil {
		return err
	}
	if !c.HasSource() {
		command.PrintErrln("muster: no source was given, so conflicts with what is live are not checked")
	}
	return failIfAny(report.Problems, printResult(command.OutOrStdout(), report, asJSON, terminalOf(command.OutOrStdout()).deploy))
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
		if err := pipeline.Check(c); err != nil {
			return err
		}
		// The sources of a configuration may be meant to come from flags.
		if !loader.ReadsFile() {
			return errNoSource
		}
		r.Problems = append(r.Problems, pipeline.CheckSecrets(c)...)
		return nil
	}
	p, err := readSources(ctx, c)
	// A source that cannot be read is among the problems.
	if p == nil || ctx.Err() != nil {
		return err
	}
	r.Problems = append(r.Problems, slices.Concat(pipeline.CheckSecrets(c), p.Problems())...)
	r.Warnings = p.TaskImageWarnings(sync.OnceValue(func() string { return pipeline.EnvoyVersion(ctx, c) }))
	return nil
}
