package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestExplainPrintsWhatItsPageShows(t *testing.T) {
	t.Parallel()
	expectTranscripts(t, "docs/reference/explain.md")
	expectTranscripts(t, "docs/guides/troubleshooting.md")
}

// expectTranscripts writes a page's YAML files, runs the command of each console block, and compares the output.
func expectTranscripts(t *testing.T, name string) {
	t.Helper()
	page, folder := readFile(t, inRepository(t, name)), t.TempDir()
	for _, file := range regexp.MustCompile("(?s)```yaml\n# (\\S+)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if err := os.WriteFile(filepath.Join(folder, file[1]), []byte(file[2]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run := func(words string) string {
		process := exec.CommandContext(t.Context(), "muster", strings.Fields(words)...)
		process.Dir, process.Env = folder, append(os.Environ(), noExitDelay, "MUSTER_CONFIG=muster.yaml")
		output, err := process.CombinedOutput()
		if err != nil {
			t.Fatalf("muster %s: %v\n%s", words, err, output)
		}
		return string(output)
	}
	run("ca init --ca-dir ca")
	examples := regexp.MustCompile("(?s)```console\n\\$ muster ([^\n]*)\n(.*?)```").FindAllStringSubmatch(page, -1)
	if len(examples) == 0 {
		t.Fatalf("%s has no examples", name)
	}
	for _, example := range examples {
		if got := run(example[1]); got != example[2] {
			t.Errorf("muster %s prints:\n%s\n%s has:\n%s", example[1], got, name, example[2])
		}
	}
}
