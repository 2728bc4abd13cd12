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
	page, folder := readFile(t, inRepository(t, "docs/reference/explain.md")), t.TempDir()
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
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		if got := run(example[1]); got != example[2] {
			t.Errorf("muster %s prints:\n%s\nThe page has:\n%s", example[1], got, example[2])
		}
	}
}
