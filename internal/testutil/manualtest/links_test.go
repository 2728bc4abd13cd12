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

func TestTheREADMEListsEveryPage(t *testing.T) {
	links := Read(t, "README.md").Links
	for _, name := range Files(t, "docs", ".md") {
		if !slices.ContainsFunc(links, func(link Piece) bool { return link.Text == name }) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}
