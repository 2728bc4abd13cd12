package nativetags

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/testutil/manualtest"
)

var (
	// writtenTag finds a tag in a list or on a command line, or a Marathon label.
	writtenTag  = regexp.MustCompile(`\b(muster\.[\w.-]+)(?:=|": ")([^\s"']*[^\s"',\]])`)
	nomadPort   = regexp.MustCompile(`\$\{NOMAD_\w*PORT_\w+\}`)
	jobVariable = regexp.MustCompile(`\$\{var\.\w+\}`)
	// sourcesOwn are labels that the sources for Marathon and Docker read, and do not pass on.
	sourcesOwn = []string{"muster.port_index", "muster.ip_index", "muster.docker.service", "muster.docker.network"}
)

// A block's tags are read together, since some are mistakes alone.
func TestTheTagsOfExamplesHaveNoMistake(t *testing.T) {
	var examples []manualtest.Piece
	for _, block := range manualtest.Blocks(t, "sh", "hcl", "json") {
		examples = append(examples, block.Piece)
	}
	for _, name := range manualtest.Files(t, "examples", ".hcl") {
		examples = append(examples, manualtest.File(t, name))
	}
	found := 0
	for _, example := range examples {
		var tags []string
		for _, match := range writtenTag.FindAllStringSubmatch(nomadPort.ReplaceAllString(jobVariable.ReplaceAllString(example.Text, "value"), "20000"), -1) {
			tags = append(tags, match[1]+"="+match[2])
		}
		found += len(tags)
		for _, mistake := range Parse(tags, catalog.DefaultNamespace).Mistakes {
			t.Errorf("%s: %s", example.Place, mistake.Cause)
		}
	}
	if found == 0 {
		t.Error("found no tags")
	}
}

// Values in the text are often placeholders, so only keys are judged.
func TestTheTagsThatTheManualNamesExist(t *testing.T) {
	found := 0
	for _, page := range manualtest.Pages(t) {
		for _, span := range page.Spans {
			key, _, isTag := strings.Cut(span.Text, "=")
			if !isTag || !strings.HasPrefix(key, prefix) || strings.HasSuffix(key, ".KEY") || slices.Contains(sourcesOwn, key) {
				continue
			}
			found++
			for _, mistake := range Parse([]string{span.Text}, catalog.DefaultNamespace).Mistakes {
				if strings.Contains(mistake.Cause, "unknown key") {
					t.Errorf("%s: %s", span.Place, mistake.Cause)
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no tags")
	}
}
