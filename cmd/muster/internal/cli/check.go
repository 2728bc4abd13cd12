package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/cmd/muster/internal/deploy"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/lists"
)

// checkResult is what check reports when it is given no FILE.
type checkResult struct {
	Problems []catalog.Problem `json:"problems"`
	// Notes matter only to some ways of starting proxies, or are not certain, so they never fail the check.
	Notes []catalog.Problem `json:"warnings"`
}

// findings lists the problems, and then the notes.
func (t terminal) findings(r checkResult) string {
	if len(r.Notes) == 0 {
		return t.problems(r.Problems)
	}
	return t.problems(r.Problems) + "\n" + t.problemList("Notes, which never fail the check:", r.Notes, bold)
}

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check [FILE...]",
		Short: "List the problems of the configuration and sources, or of a deploy; exit 1 if there are any",
		Long: `Read the configuration and the sources once, and list problems; exit 1 if there are any.

A problem is an error if traffic is refused, lost or sent elsewhere than was asked, and a warning if
it is served, though not in every detail as asked. With --fail-on error, warnings are only shown.

Each FILE is a Nomad job, a Consul service definition or a Marathon app, and - is standard input.
Given any, check shows the routes that deploying them would give, and only the problems that they
would have or cause. Nothing is deployed.`,
		Example: `  muster check --config muster.yaml
  muster check --consul 127.0.0.1:8500 --dialect traefik
  muster check --config muster.yaml --fail-on error web.nomad.hcl
  muster check --config muster.yaml --var version=2 --var-file production.hcl web.nomad.hcl
  muster check --consul 127.0.0.1:8500 --gateway edge=:8080 --json api.json`,
		Args: cobra.ArbitraryArgs,
	}
	loader := config.NewLoader(command.Flags(), config.Sources|config.Rules|config.Server|config.ImplyFleet)
	var variables variableFlags
	variables.add(command.Flags())
	var asJSON bool
	var failOn catalog.Severity
	command.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	command.Flags().TextVar(&failOn, "fail-on", catalog.SeverityWarning,
		"exit 1 for problems of at least this severity: `warning|error`")
	return withRun(command, func(command *cobra.Command, paths []string) error {
		if len(paths) > 0 {
			report, err := checkDeploy(command, loader, paths, variables)
			if err != nil {
				return err
			}
			return cmp.Or(printResult(command, report, asJSON, terminal.deploy), verdict(report.Problems, failOn))
		}
		if len(variables.pairs)+len(variables.files) > 0 {
			return config.Usagef("--var and --var-file are for a job: name its FILE")
		}
		result := checkResult{Problems: []catalog.Problem{}, Notes: []catalog.Problem{}}
		err := result.fill(command, loader)
		if _, misused := errors.AsType[config.UsageError](err); misused || command.Context().Err() != nil {
			return err
		}
		if err != nil {
			result.Problems = []catalog.Problem{{
				Subject: "configuration", Source: "config", Cause: err.Error(), Fix: "correct it; the server would not start",
			}}
		}
		return cmp.Or(printResult(command, result, asJSON, terminal.findings), verdict(result.Problems, failOn))
	})
}

// verdict returns an error if some of the problems are at least as severe as failOn.
func verdict(problems []catalog.Problem, failOn catalog.Severity) error {
	noun := "problem"
	if failOn == catalog.SeverityError {
		problems, noun = withSeverity(problems, catalog.SeverityError), "error"
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("found %s", plural(len(problems), noun))
}

// checkDeploy is check FILE: it works out what deploying the files would do.
func checkDeploy(command *cobra.Command, loader *config.Loader, paths []string, flags variableFlags) (deploy.Report, error) {
	c, err := loader.Load()
	if err != nil {
		return deploy.Report{}, err
	}
	if !loader.ReadsFile() {
		c.ImplyFleet()
	}
	variables, err := flags.read()
	if err != nil {
		return deploy.Report{}, err
	}
	report, err := deploy.Check(command.Context(), c, paths, variables)
	if err == nil && !c.HasSource() {
		command.PrintErrln("muster: no source was given, so conflicts with what is live are not checked")
	}
	return report, err
}

// fill checks the configuration and reads its sources. An error means that a server would not start.
func (r *checkResult) fill(command *cobra.Command, loader *config.Loader) error {
	ctx := command.Context()
	c, err := loader.Load()
	if err != nil {
		return err
	}
	if err := credentials.CheckExposure(c); err != nil {
		return err
	}
	if !c.HasSource() {
		if err := server.Check(c); err != nil {
			return err
		}
		// The sources of a configuration may be meant to come from flags.
		if !loader.ReadsFile() {
			return config.NoSourceError()
		}
		command.PrintErrln("muster: no source was given, so only the configuration is checked")
		r.Problems = append(r.Problems, credentials.CheckFiles(c)...)
		return nil
	}
	s, err := readSources(ctx, c)
	// A source that cannot be read is among the problems.
	if s == nil || ctx.Err() != nil {
		return err
	}
	r.Problems = append(r.Problems, slices.Concat(credentials.CheckFiles(c), server.CheckDialects(c), s.Problems())...)
	r.Notes = append(s.LaunchNotes(), slices.Concat(s.ConnectNotes(), server.DialectNotes(c))...)
	return nil
}

// deploy describes the result of check FILE.
func (t terminal) deploy(report deploy.Report) string {
	names := lists.Map(report.Services, func(s deploy.Service) string { return printable(s.Service) + " (" + s.Source + ")" })
	services := "Services: " + cmp.Or(strings.Join(names, ", "), "none") + "\n\n"
	return services + t.routeChanges(report.Routes) + "\n" + t.findings(checkResult{report.Problems, report.Notes})
}

// changeColours has the colour of each kind of change to a route.
var changeColours = map[string]colour{"added": green, "changed": yellow, "removed": red}

func (t terminal) routeChanges(routes []deploy.Route) string {
	if len(routes) == 0 {
		return "No routes.\n"
	}
	changes := newTable("ROUTE", "GATEWAY", "LISTENER", "MATCH", "TO", "SERVED")
	for _, r := range routes {
		served, c := "yes", changeColours[r.Change]
		switch {
		case r.Change == "removed":
			served = "no"
		case !r.Served:
			served, c = "no: "+r.Reason, red
		case r.Reason != "":
			served, c = "yes, but "+r.Reason, red
		}
		changes.add(c, r.Change, r.Gateway, r.Listener, r.Match, targetNames(r.To), served)
	}
	return changes.highlight(t, "ROUTE")
}
