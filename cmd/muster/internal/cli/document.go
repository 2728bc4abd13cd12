package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/atomicfile"
	"github.com/muster/muster/internal/text/controls"
	"github.com/muster/muster/internal/yamlfile"
)

const (
	// keepMode leaves a file's permissions as they are, and makes a new one readable to all.
	keepMode    os.FileMode = 0
	privateMode os.FileMode = 0o600
)

// documentOutput is the --format and -o flags of the commands that write Envoy configuration.
type documentOutput struct {
	// formats starts with the default.
	formats      []string
	format, path string
}

func (o *documentOutput) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&o.format, "format", o.formats[0], "write `"+strings.Join(o.formats, "|")+"`")
	command.Flags().StringVarP(&o.path, "output", "o", "", "write to `FILE`, not to standard output")
}

func (o *documentOutput) validate() error {
	if last := len(o.formats) - 1; !slices.Contains(o.formats, o.format) {
		return config.Usagef("--format: %q is not a format: want %s or %s", o.format, strings.Join(o.formats[:last], ", "), o.formats[last])
	}
	return nil
}

// write writes a document where -o says. For the format yaml it takes JSON, and converts it.
func (o *documentOutput) write(command *cobra.Command, document []byte, mode os.FileMode) (err error) {
	if o.format == "yaml" {
		if document, err = yamlfile.FromJSON(document); err != nil {
			return err
		}
	}
	if o.path != "" && o.path != "-" {
		return replaceFile(o.path, bytes.NewReader(controls.Escape(document)), mode)
	}
	_, err = command.OutOrStdout().Write(document)
	return err
}

// replaceFile writes a file by renaming a complete draft over it, so that an Envoy never starts from half of one. It follows
// symlinks.
func replaceFile(path string, content io.Reader, mode os.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return writeInPlace(path, content)
		}
		mode = cmp.Or(mode, info.Mode())
	}
	if err := atomicfile.Write(path, content, cmp.Or(mode.Perm(), 0o644)); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// writeInPlace writes to a device or a pipe, which cannot be replaced.
func writeInPlace(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}
