package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheMigrationGuideShowsWhatImportPrints(t *testing.T) {
	t.Parallel()
	guide, folder := readFile(t, inRepository(t, "docs/guides/migration.md")), t.TempDir()
	parts := regexp.MustCompile("(?s)(# traefik.yml\n.*?)```.*?\\$ muster (import .*?)\n(.*?)```").FindStringSubmatch(guide)
	if parts == nil {
		t.Fatal("the guide has no traefik.yml, or no transcript after it")
	}
	for name, content := range map[string]string{"traefik.yml": parts[1], "dynamic.yml": "", "acme.json": ""} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.CommandContext(t.Context(), "muster", strings.Fields(parts[2])...)
	command.Dir, command.Env = folder, append(os.Environ(), noExitDelay)
	output, err := command.CombinedOutput()
	if diff := cmp.Diff(parts[3], string(output)); err != nil || diff != "" {
		t.Errorf("%v\n-guide +printed\n%s", err, diff)
	}
}
