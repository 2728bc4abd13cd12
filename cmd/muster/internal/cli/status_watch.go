package cli

import (
	"encoding/json"
	"io"
	"regexp"
	"time"

	"github.com/spf13/cobra"
)

var clearScreen = ownEscape + "[H" + ownEscape + "[2J"

// ages matches the fields of a status that change with time alone.
var ages = regexp.MustCompile(`"(age_seconds|updated_at)":[^,}]*`)

// watchStatus is status --watch. It redraws a terminal each second; elsewhere it writes the status again when more than an
// age has changed. It carries on while the server does not answer.
func watchStatus[S any](command *cobra.Command, asJSON bool, describe func(terminal, S) string, fetch fetcher[S]) error {
	ctx, out, last := command.Context(), command.OutOrStdout(), ""
	for ticks := time.Tick(time.Second); ; {
		status, failure := fetch(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how it ends.
		}
		document, err := json.Marshal(status)
		if err != nil {
			return err
		}
		screen, heading := terminalOf(out), time.Now().Format(time.DateTime)+"\n"
		current, message := ages.ReplaceAllString(string(document), ""), ""
		if failure != nil {
			current, message = failure.Error(), "muster: "+printableLines(failure.Error())
		}
		switch redraws := screen.rows > 0 && !asJSON; {
		case redraws && failure != nil:
			_, err = io.WriteString(out, clearScreen+heading+screen.paint(red, message)+"\n")
		case redraws:
			screen.maxProxies = max(1, screen.rows/3)
			_, err = io.WriteString(out, clearScreen+screen.fit(heading+describe(screen, status)))
		case current == last:
		case failure != nil:
			command.PrintErrln(message)
		case asJSON:
			_, err = out.Write(append(document, '\n'))
		default:
			_, err = io.WriteString(out, heading+describe(terminal{}, status)+"\n")
		}
		if err != nil {
			return err
		}
		last = current
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
