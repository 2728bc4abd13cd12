package inspect

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/testutil/checkout"
)

// documentedDifferences returns the bullets and rows under each of the manual's headings about differences from Consul.
func documentedDifferences(t *testing.T) map[string][]string {
	t.Helper()
	pages, err := filepath.Glob(checkout.Path("docs/reference/*.md"))
	if err != nil {
		t.Fatal(err)
	}
	heading, sections := regexp.MustCompile(`(?i)^#+ (.*differ.* consul.*)`), map[string][]string{}
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		section := ""
		for line := range strings.Lines(strings.ReplaceAll(string(text), "\n  ", " ")) {
			switch title := heading.FindStringSubmatch(line); {
			case title != nil:
				section = filepath.Base(page) + "#" + strings.NewReplacer(" ", "-", "'", "").Replace(strings.ToLower(title[1]))
			case strings.HasPrefix(line, "#"):
				section = ""
			case section != "" && strings.HasPrefix(line, "|---"):
				// The row before was the table's head.
				sections[section] = sections[section][:len(sections[section])-1]
			case section != "" && (strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "| ")):
				sections[section] = append(sections[section], line)
			}
		}
	}
	return sections
}

// sharePhrase reports whether two texts have the same five words in a row.
func sharePhrase(a, b string) bool {
	const length = 5
	word := regexp.MustCompile(`\w+`)
	words, other := word.FindAllString(strings.ToLower(a), -1), strings.Join(word.FindAllString(strings.ToLower(b), -1), " ")
	for i := range len(words) - length + 1 {
		if strings.Contains(other, strings.Join(words[i:i+length], " ")) {
			return true
		}
	}
	return false
}

func TestCheckListsEachDifferenceThatTheManualHas(t *testing.T) {
	proxies := []proxyTraits{{transparent: true, logged: true, consulStats: true}}
	for _, kind := range []catalog.GatewayKind{catalog.MeshGateway, catalog.TerminatingGateway, catalog.IngressGateway, catalog.APIGateway} {
		proxies = append(proxies, proxyTraits{gateway: kind, jwts: true})
	}
	notes := differencesMet("consul", proxies)
	for section, items := range documentedDifferences(t) {
		for _, item := range items {
			i := slices.IndexFunc(notes, func(note catalog.Problem) bool {
				return strings.HasSuffix(note.Fix, section) && sharePhrase(note.Cause, item)
			})
			if i < 0 {
				t.Errorf("check has no note in the words of %s:\n%s", section, item)
				continue
			}
			notes = slices.Delete(notes, i, i+1)
		}
	}
	for _, note := range notes {
		t.Errorf("the manual does not list that %s; %s", note.Cause, note.Fix)
	}
}

func TestCheckListsOnlyTheDifferencesThatAreMet(t *testing.T) {
	if notes := inspectorOf(t, fixedSource{name: "consul"}).ConnectNotes(); len(notes) > 0 {
		t.Errorf("a catalog with no proxy has %+v", notes)
	}
	for _, note := range differencesMet("consul", []proxyTraits{{}}) {
		if !strings.HasSuffix(note.Fix, differenceLists[0].section) || strings.Contains(note.Cause, "access log") {
			t.Errorf("a plain sidecar has %+v", note)
		}
	}
}
