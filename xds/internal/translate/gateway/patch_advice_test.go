package gateway

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/testutil/manualtest"
)

// advisedPatches has, for each message that advises a patch, one that follows the advice. A patch can name only the
// types that Muster links, so advice for any other filter would lead nowhere.
var advisedPatches = map[string]fleet.Patch{
	"say it with native tags or a patch in the configuration; until then it is ignored": {
		Kind: fleet.RoutePatch, Merge: `{"route": {"timeout": "600s"}}`,
	},
}

// advisesPatch matches a message that sends its reader to a patch, or to a filter of Envoy's.
var advisesPatch = regexp.MustCompile(`(?i)\b(?:with|by|in|or|use|add|write) an? (?:\S+ )?patch\b|\b(?:use|add|enable|try) (?:Envoy's|the) (?:\S+ )?filter\b`)

// textsOf returns the string literals of a Go file.
func textsOf(source []byte) (texts []string) {
	var tokens scanner.Scanner
	tokens.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	for _, kind, literal := tokens.Scan(); kind != token.EOF; _, kind, literal = tokens.Scan() {
		if text, err := strconv.Unquote(literal); kind == token.STRING && err == nil {
			texts = append(texts, text)
		}
	}
	return texts
}

func TestEveryAdvisedPatchCanBeWritten(t *testing.T) {
	root, given := os.DirFS(manualtest.Path(".")), map[string]bool{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		for _, text := range textsOf(source) {
			given[text] = true
			if _, isTried := advisedPatches[text]; !isTried && advisesPatch.MatchString(text) {
				t.Errorf("%s advises %q: add a patch that does so to advisedPatches", name, text)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for advice, patch := range advisedPatches {
		if !given[advice] || !advisesPatch.MatchString(advice) {
			t.Errorf("%q is no longer found as advice", advice)
		}
		if err := CheckPatch(patch); err != nil {
			t.Errorf("%q cannot be followed: %v", advice, err)
		}
	}
}
