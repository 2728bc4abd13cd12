package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/envoyconf"
)

// documentOutput is the --format and -o flags of the commands that write Envoy configuration.
type documentOutput struct {
	format, path string
}

func (o *documentOutput) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&o.format, "format", "json", "write `json|yaml`")
	command.Flags().StringVarP(&o.path, "output", "o", "", "write to `FILE`, not to standard output")
}

func (o *documentOutput) validate() error {
	if o.format != "json" && o.format != "yaml" {
		return config.Usagef("--format: %q is not a format: want json or yaml", o.format)
	}
	return nil
}

func (o *documentOutput) write(command *cobra.Command, document []byte) (err error) {
	if o.format == "yaml" {
		if document, err = envoyconf.YAML(document); err != nil {
			return err
		}
	}
	if o.path != "" && o.path != "-" {
		return replaceFile(o.path, document)
	}
	_, err = command.OutOrStdout().Write(document)
	return err
}

// replaceFile never leaves half a file for an Envoy to start from.
func replaceFile(path string, content []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := os.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		if mode = info.Mode(); !mode.IsRegular() {
			return os.WriteFile(path, content, mode)
		}
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		// The draft's name would only puzzle.
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(content)
	if err = cmp.Or(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return os.Rename(draft.Name(), path)
}

func marshalJSON[T any](value T) ([]byte, error) {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return document.Bytes(), err
}

// printResult writes a value as JSON, or else as the text that describe makes of it.
func printResult[T any](w io.Writer, value T, asJSON bool, describe func(T) string) error {
	if !asJSON {
		_, err := io.WriteString(w, describe(value))
		return err
	}
	document, err := marshalJSON(value)
	if err == nil {
		_, err = w.Write(document)
	}
	return err
}

func table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(printable(cell), "-")
		}
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // A builder cannot fail.
	}
	_ = columns.Flush()
	return text.String()
}

func describeProblems(problems []catalog.Problem) string {
	if len(problems) == 0 {
		return "No problems.\n"
	}
	var text strings.Builder
	for _, p := range problems {
		fmt.Fprintf(&text, "%s [%s]\n  cause: %s\n  fix:   %s\n", printable(p.Subject), printable(p.Source), printable(p.Cause), printable(p.Fix))
	}
	return text.String()
}

// printable keeps text from a catalog from steering the terminal.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// printableLines is printable for an error, which may have several lines and indent them.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

func plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}
