package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/netaddr"
)

// This file has what drain and freeze share, and their part of the status.

func addOverrideFlags(command *cobra.Command, request *admin.OverrideRequest) {
	flags := command.Flags()
	flags.DurationVar(&request.For, "for", 0, "end it after this `DURATION` (default when it is undone)")
	flags.StringVar(&request.Reason, "reason", "", "`TEXT` that is shown with it")
	flags.BoolVar(&request.Undo, "undo", false, "end it now")
}

// replicaSet is the servers that a command tells.
type replicaSet struct {
	addresses []netaddr.Address
	tokenFile string
}

type overrideAnswer = admin.Answer[admin.OverrideResult]

func (r replicaSet) ask(ctx context.Context, request admin.OverrideRequest) []overrideAnswer {
	return admin.OnEach(ctx, r.addresses, r.tokenFile, func(c *admin.Client, ctx context.Context) (admin.OverrideResult, error) {
		// A replica that hangs must not keep a drain from the others for long.
		if request.DryRun {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
		}
		return c.Steer(ctx, request)
	})
}

// prefix names the replica of an answer, if there are several.
func (r replicaSet) prefix(answer overrideAnswer) string {
	if len(r.addresses) == 1 {
		return ""
	}
	return answer.Address.String() + ": "
}

func notTold(answer overrideAnswer) error {
	return fmt.Errorf("%s could not be told: %w", answer.Address, answer.Err)
}

// steer sends a request to every replica, and prints what each has done. It fails unless all have it.
func steer(command *cobra.Command, c *config.Config, request admin.OverrideRequest) (err error) {
	if command.Flags().Changed("for") && request.For == 0 {
		request.For = -1 // Zero would last for ever.
	}
	if err := request.Check(); err != nil {
		return config.Usagef("%w", err)
	}
	ctx, replicas := command.Context(), replicaSet{tokenFile: c.AdminTokenFile}
	if replicas.addresses, err = adminAddrs(ctx, c); err != nil {
		return err
	}
	if request.Kind == override.Drain && !request.Undo {
		if request.Target, err = checkDrain(ctx, replicas, request); err != nil {
			return err
		}
	}
	text, failures := replicas.describe(request, replicas.ask(ctx, request))
	_, err = io.WriteString(command.OutOrStdout(), text)
	return errors.Join(append(failures, err)...)
}

// describe says what the replicas have done, and lists what went wrong.
func (r replicaSet) describe(request admin.OverrideRequest, answers []overrideAnswer) (_ string, failures []error) {
	var text strings.Builder
	var instances []string
	done, shared := false, false
	for _, answer := range answers {
		result := answer.Value
		switch {
		case answer.Err != nil:
			failures = append(failures, notTold(answer))
			continue
		case result.Refusal != "":
			failures = append(failures, fmt.Errorf("%s refused: %s", answer.Address, result.Refusal))
			continue
		case result.ShareError != "" && len(answers) == 1:
			failures = append(failures, fmt.Errorf("only %s has it, so repeat the command with all replicas in --admin-addr: %s", answer.Address, result.ShareError))
		case result.ShareError != "":
			result.Notes = append(result.Notes, "a replica that is not named here gets it only later: "+result.ShareError)
		}
		lines := lists.Map(result.Overrides, func(o override.Override) string { return describeOutcome(o, request.Undo) })
		if len(lines) == 0 && len(answers) > 1 {
			lines = []string{"it is not in force"}
		}
		for _, line := range append(lines, result.Notes...) {
			text.WriteString(r.prefix(answer) + printable(line) + "\n")
		}
		instances, done, shared = append(instances, result.Instances...), done || len(result.Overrides) > 0, shared || result.Shared
	}
	for _, instance := range lists.SortedSet(instances) {
		text.WriteString("  " + printable(instance) + "\n")
	}
	switch {
	case len(failures) > 0 && shared:
		failures = append(failures, errors.New("it is in the store, where a replica with the same --store finds it"))
	case len(failures) == 0 && !done:
		failures = append(failures, fmt.Errorf("there is no %s of %s to undo: muster status lists those in force", request.Kind, request.Subject()))
	}
	return text.String(), failures
}

func describeOutcome(o override.Override, undone bool) string {
	state := "is drained"
	if o.Kind == override.Freeze {
		state = "are frozen"
	}
	switch {
	case undone:
		return o.Subject() + " " + strings.Replace(state, " ", " no longer ", 1)
	case o.Until.IsZero():
		return o.Subject() + " " + state + " until that is undone"
	}
	return o.Subject() + " " + state + " for " + override.Span(time.Until(o.Until))
}

// overrides lists the drains and the freeze, and then what waits behind that. It is empty if there are none.
func (t terminal) overrides(all []admin.Override, waiting []override.Waiting) string {
	if len(all) == 0 {
		return ""
	}
	list := newTable("OVERRIDE", "OF", "AGE", "ENDS", "REASON")
	for _, o := range all {
		kind, age, ends := string(o.Kind), time.Duration(o.AgeSeconds*float64(time.Second)), "when undone"
		if o.Force {
			kind += ", forced"
		}
		if !o.Until.IsZero() {
			ends = "in " + override.Span(o.Until.Sub(o.Since)-age)
		}
		list.add(yellow, kind, o.Subject(), override.Span(age), ends, o.Reason)
	}
	var text strings.Builder
	text.WriteString(list.highlight(t, "OVERRIDE"))
	if len(waiting) > 0 {
		text.WriteString("\nWaiting for the end of the freeze:\n")
	}
	for _, w := range waiting {
		text.WriteString("  " + printable(w.Subject+": "+w.Change) + "\n")
	}
	return text.String() + "\n"
}
