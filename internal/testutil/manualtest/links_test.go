package manualtest

import (
	"net/url"
	"os"
	"path"
	"slices"
	"testing"
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages := Pages(t)
	for _, page := range pages {
		for _, link := range page.Links {
			target, err := url.Parse(link.Text)
			if err != nil {
				t.Errorf("%s: %v", link.Place, err)
				continue
			}
			if target.IsAbs() {
				continue
			}
			name := page.Name
			if target.Path != "" {
				name = path.Join(path.Dir(page.Name), target.Path)
			}
			i := slices.IndexFunc(pages, func(p Page) bool { return p.Name == name })
			if _, err := os.Stat(Path(name)); err != nil {
				t.Errorf("%s: there is no %s", link.Place, name)
			} else if target.Fragment != "" && (i < 0 || !slices.Contains(pages[i].Anchors, target.Fragment)) {
				t.Errorf("%s: %s has no heading #%s", link.Place, name, target.Fragment)
			}
		}
	}
}

// An index is a page named README.md. A link from any other page does not count, as a reader would not look there.
func TestEveryPageIsReachableFromTheREADMEThroughAnIndex(t *testing.T) {
	reached := map[string]bool{"README.md": true}
	for indexes := []string{"README.md"}; len(indexes) > 0; indexes = indexes[1:] {
		for _, link := range Read(t, indexes[0]).Links {
			name := path.Join(path.Dir(indexes[0]), link.Text)
			if !reached[name] && path.Base(name) == "README.md" {
				indexes = append(indexes, name)
			}
			reached[name] = true
		}
	}
	for _, name := range Files(t, "docs", ".md") {
		if !reached[name] {
			t.Errorf("neither README.md nor an index that it leads to has a link to %s", name)
		}
	}
}
