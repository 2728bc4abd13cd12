package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

func copyCommand() *cobra.Command {
	return withRun(&cobra.Command{
		Use:     "copy DEST",
		Short:   "Copy this program to a file or into a folder",
		Long:    "Copy this program to a file or into a folder. Muster's image has no cp, and Envoy's has no Muster.",
		Example: "  muster copy /alloc/muster",
		Args:    cobra.ExactArgs(1),
	}, func(_ *cobra.Command, args []string) error {
		path, err := os.Executable()
		if err != nil {
			return err
		}
		program, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = program.Close() }()
		destination := args[0]
		if info, err := os.Stat(destination); err == nil && info.IsDir() {
			destination = filepath.Join(destination, "muster")
		}
		return replaceFile(destination, program, 0o755)
	})
}
