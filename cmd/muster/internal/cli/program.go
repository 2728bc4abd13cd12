package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print Muster's version", Example: "  muster version"}
	return withRun(command, func(command *cobra.Command, _ []string) error {
		_, err := fmt.Fprintf(command.OutOrStdout(), "muster %s (%s, %s/%s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return err
	})
}

// release is the version, as the linker sets it in builds that have no Git history, such as the image's.
var release string

// version returns the release if it is set, and otherwise the version that Go derives from the tag or commit that was built.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(release, info.Main.Version, "dev")
	}
	return cmp.Or(release, "dev")
}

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
