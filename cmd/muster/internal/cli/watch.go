package cli

import (
	"context"
	"encoding/json"
	"io"
	"regexp"
	"time"

	"github.com/spf13/cobra"
)

const watchInterval = time.Second

var clearScreen = ownEscape + "[H" + ownEscape + "[2J"

// ages change by themselves.
var ages = regexp.MustCompile(`"(age_seconds|updated_at)":[^,}]*`)

// watchStatus redraws a terminal. Elsewhere it writes the status again when more than an age has
// changed. It outlasts a server that does not answer.
func watchStatus[S any](command *cobra.Command, asJSON bool, describe func(statusView, S) string, ask func(context.Context) (S, error)) error {
	ctx, out, last := command.Context(), command.OutOrStdout(), ""
	for ticks := time.Tick(watchInterval); ; {
		status, failure := ask(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how it ends.
		}
		document, err := json.Marshal(status)
		if err != nil {
			return err
		}
		screen, heading := terminalOf(out), time.Now().Format(time.DateTime)+"\n"
		gist, complaint := ages.ReplaceAllString(string(document), ""), ""
		if failure != nil {
			gist, complaint = failure.Error(), "muster: "+printableLines(failure.Error())
		}
		switch redraws := screen.rows > 0 && !asJSON; {
		case redraws && failure != nil:
			_, err = io.WriteString(out, clearScreen+heading+screen.paint(red, complaint)+"\n")
		case redraws:
			_, err = io.WriteString(out, clearScreen+screen.fit(heading+describe(statusView{screen, max(1, screen.rows/3)}, status)))
		case gist == last:
		case failure != nil:
			command.PrintErrln(complaint)
		case asJSON:
			_, err = out.Write(append(document, '\n'))
		default:
			_, err = io.WriteString(out, heading+describe(statusView{}, status)+"\n")
		}
		if last = gist; err != nil {
			return err
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
