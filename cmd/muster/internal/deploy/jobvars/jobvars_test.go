package jobvars

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const job = `
variable "text" {}
variable "count" { default = 1 }
variable "on" { type = bool }
variable "zones" { default = ["a"] }
variables {
  from_file = ""
  from_env  = ""
  unset     = ""
}
job "j" {}
`

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsBeatFilesWhichBeatTheEnvironment(t *testing.T) {
	t.Setenv("NOMAD_VAR_from_env", "env")
	t.Setenv("NOMAD_VAR_from_file", "env")
	first := writeFile(t, "first.hcl", "\ufefffrom_file = \"first\"\r\ncount = 9\r\nother = 1\r\n")
	second := writeFile(t, "second.json", `{"from_file": "${second}"}`)
	set, err := Read([]string{`text=["${a}"]`, "count=1", "count=2", "on=true", `zones=["b"]`}, []string{first, second})
	if err != nil {
		t.Fatal(err)
	}
	got, err := set.For(job)
	const want = `count = "2" from_env = "env" from_file = "$${second}" on = true text = "[\"$${a}\"]" zones = ["b"]`
	if got = strings.Join(strings.Fields(got), " "); got != want || err != nil || set.Unused() != nil {
		t.Errorf("got %s, %v and %v; want %s", got, err, set.Unused(), want)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ pair, file, want string }{
		{"text", "", `"text" is not NAME=VALUE`},
		{"cuont=1", "", `did you mean "count"`},
		{"zones=[a", "", "--var zones:1"},
		{"zones=a", "", "Variables not allowed"},
		{"text=a", "count = 1\ncount = 2", "vars.hcl:2"},
		{"text=a", `variable "a" {}`, "Blocks are not allowed"},
	} {
		set, err := Read([]string{c.pair}, []string{writeFile(t, "vars.hcl", c.file)})
		if err == nil {
			_, err = set.For(job)
		}
		if err == nil {
			err = set.Unused()
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
