package manualtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"
)

func TestAPageIsTakenApart(t *testing.T) {
	const source = "# The `run` flag's use\n\nSee [that](a.md#b) and `x\ny`.\n\n## Again\n## Again\n\n" +
		"```console demo\n$ a 'b c' \"d $E\" \\\n  f &  # g\noutput\n$ h | i\n```\n\n| Key | Meaning |\n|---|---|\n| `k\\|l` | ![m](n.png) |\n\n<img src=\"o.png\">\n"
	got := parse("p.md", []byte(source))
	want := Page{
		Name:    "p.md",
		Anchors: []string{"the-run-flags-use", "again", "again-1"},
		Blocks:  []Block{{Piece{"p.md:10", "$ a 'b c' \"d $E\" \\\n  f &  # g\noutput\n$ h | i\n"}, "console", "demo", "again-1"}},
		Spans:   []Piece{{"p.md:1", "run"}, {"p.md:3", "x y"}, {"p.md:18", "k|l"}},
		Links:   []Piece{{"p.md:3", "a.md#b"}, {"p.md:18", "n.png"}, {"p.md:20", "o.png"}},
		Rows:    []Row{{[]string{"Key", "Meaning"}, []string{"k|l", "m"}}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	commands := []Command{{[]string{"a", "b c", "d $E", "f"}, true}, {Words: []string{"h"}}, {Words: []string{"i"}}}
	if diff := cmp.Diff(commands, got.Blocks[0].Commands(t)); diff != "" {
		t.Error(diff)
	}
}

// Blocks in these languages are only parsed, unless they are Muster's own files.
func TestOtherExamplesParse(t *testing.T) {
	musters := regexp.MustCompile(`(?m)^(services|nodes|gateways|pools|consul|nomad|marathon|docker|files|envoy|auth):`)
	for _, block := range Blocks(t, "json", "yaml", "go") {
		var err error
		switch block.Language {
		case "json":
			err = json.Unmarshal([]byte(block.Text), new(json.RawMessage))
		case "go":
			err = parseGo(block.Text)
		case "yaml":
			err = yaml.Unmarshal([]byte(block.Text), new(any))
			named := strings.HasPrefix(block.Text, "# "+catalogName) || strings.HasPrefix(block.Text, "# "+configurationName)
			if !named && musters.MatchString(block.Text) {
				t.Errorf(`%s: start the block with "# %s" or "# %s", so that a test loads it`, block.Place, catalogName, configurationName)
			}
		}
		if err != nil {
			t.Errorf("%s: %v", block.Place, err)
		}
	}
}

// parseGo accepts statements, declarations, or the fields of a struct.
func parseGo(code string) (failures error) {
	for _, frame := range []string{"func _() {\n%s}", "%s", "type _ struct {\n%s}"} {
		_, err := parser.ParseFile(token.NewFileSet(), "", "package p\n"+fmt.Sprintf(frame, code), 0)
		if err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
