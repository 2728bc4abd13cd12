package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/muster/muster/"

func inRepository(t *testing.T, name string) string {
	t.Helper()
	absolute, err := filepath.Abs(filepath.Join("../..", name))
	if err != nil {
		t.Fatal(err)
	}
	return absolute
}

// goPackage is a folder's code without its tests. The module's own packages go by their folders.
type goPackage struct{ imports, filesWithDoc []string }

func readPackages(t *testing.T) map[string]goPackage {
	t.Helper()
	root, packages := inRepository(t, "."), map[string]goPackage{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			return err
		}
		p := packages[path.Dir(name)]
		for _, spec := range file.Imports {
			p.imports = append(p.imports, strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module))
		}
		if file.Doc.Text() != "" {
			p.filesWithDoc = append(p.filesWithDoc, name)
		}
		packages[path.Dir(name)] = p
		return nil
	})
	if err != nil || len(packages) == 0 {
		t.Fatalf("found %d packages: %v", len(packages), err)
	}
	return packages
}

func within(name string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return name == tree || strings.HasPrefix(name, tree+"/") })
}

// importChains maps all that a package imports, directly or through this module, to how it does.
func importChains(packages map[string]goPackage, start string) map[string]string {
	chains := map[string]string{start: start}
	for queue := []string{start}; len(queue) > 0; queue = queue[1:] {
		for _, imported := range packages[queue[0]].imports {
			if chains[imported] == "" {
				chains[imported] = chains[queue[0]] + " -> " + imported
				queue = append(queue, imported)
			}
		}
	}
	delete(chains, start)
	return chains
}

// importRule forbids some trees of packages to others. A tree may always import itself.
type importRule struct {
	from, never []string
	reason      string
}

var vendors = []string{"github.com/hashicorp/consul", "github.com/hashicorp/nomad"}

// sourcesAmong returns the sources: every folder directly under catalog, but for the watcher and what they share.
func sourcesAmong(packages map[string]goPackage) (sources []string) {
	for name := range packages {
		if path.Dir(name) == "catalog" && !within(name, "catalog/watch", "catalog/internal") {
			sources = append(sources, name)
		}
	}
	return sources
}

func TestEverySourceIsRegistered(t *testing.T) {
	packages := readPackages(t)
	sources := sourcesAmong(packages)
	if !slices.Contains(sources, "catalog/consul") {
		t.Fatalf("found only the sources %v", sources)
	}
	for _, source := range sources {
		if !slices.Contains(packages["cmd/muster/internal/config"].imports, source) {
			t.Errorf("%s is not registered in cmd/muster/internal/config/sources.go", source)
		}
	}
}

func importRules(sources []string) []importRule {
	return []importRule{
		{[]string{"catalog"}, []string{"github.com/envoyproxy", "xds", "bootstrap"},
			"the model is neutral, and data flows one way"},
		{[]string{"xds", "bootstrap", "internal", "catalog/watch", "catalog/internal"}, slices.Concat(vendors, sources),
			"a program that embeds these links only the sources that it chooses"},
		{[]string{"internal/explain"}, []string{"github.com/envoyproxy"},
			"an explanation is made from plans, not from what they are encoded to"},
		{[]string{"xds/internal/transport"}, []string{"github.com/envoyproxy", "xds", "internal/model"},
			"the transport protects any gRPC service, and knows nothing of ADS"},
		{[]string{"xds/internal/quarantine"}, []string{"xds/internal/cache", "xds/internal/memo", "xds/internal/ads", "xds/internal/transport"},
			"the quarantine takes votes and says what to back out, and knows nothing of how configuration is kept or sent"},
		{[]string{"xds/internal/translate"}, []string{"xds/internal/quarantine"},
			"translation is pure, and takes what is backed out as an input"},
		{sources, sources,
			"each source maps one system, and only the watcher merges them"},
		{[]string{"bootstrap"}, []string{"xds", "catalog/watch"},
			"a bootstrap needs no running server"},
		{[]string{"bootstrap", "catalog", "cmd", "internal", "xds"}, []string{"e2e", "github.com/envoyproxy/go-control-plane/pkg/cache", "github.com/envoyproxy/go-control-plane/pkg/server"},
			"the test harness and the stock xDS caches are not part of the product"},
	}
}

func TestImportRules(t *testing.T) {
	packages := readPackages(t)
	rules := importRules(sourcesAmong(packages))
	for name := range packages {
		for imported, chain := range importChains(packages, name) {
			for _, rule := range rules {
				broken := func(tree string) bool {
					return within(name, tree) && !within(imported, tree) && within(imported, rule.never...)
				}
				if slices.ContainsFunc(rule.from, broken) {
					t.Errorf("%s: %s", chain, rule.reason)
				}
			}
			if name == "catalog" && within(imported, vendors...) {
				t.Errorf("%s: everything imports the model, so it links no vendor's client", chain)
			}
			if within(imported, vendors...) && !within(imported, "github.com/hashicorp/consul/api", "github.com/hashicorp/nomad/api") {
				t.Errorf("%s: of Consul and Nomad, only the API clients are open source", chain)
			}
		}
	}
}

func TestCodeStaysInItsTopLevelFolders(t *testing.T) {
	for name := range readPackages(t) {
		if !within(name, "bootstrap", "catalog", "cmd", "e2e", "examples", "internal", "xds") {
			t.Errorf("%s is outside the folders that docs/internals/architecture.md describes", name)
		}
	}
}

func TestArchitectureNamesEveryPackage(t *testing.T) {
	page := readFile(t, inRepository(t, "docs/internals/architecture.md"))
	for name := range readPackages(t) {
		inGroup := within(path.Dir(name), "e2e", "examples", "catalog/internal/dialect", "internal/testutil") || strings.HasSuffix(name, "test")
		// Each table of the page gives the paths below one of these folders.
		listed := regexp.MustCompile(`^(catalog|xds/internal|cmd/muster/internal|internal)/`).ReplaceAllString(name, "")
		if !inGroup && !strings.Contains(page, "| `"+listed+"` |") {
			t.Errorf("docs/internals/architecture.md lacks %s", name)
		}
	}
}

func TestEveryPackageHasOneDocComment(t *testing.T) {
	for name, p := range readPackages(t) {
		if len(p.filesWithDoc) != 1 {
			t.Errorf("%s has %d doc comments, want 1: %v", name, len(p.filesWithDoc), p.filesWithDoc)
		}
	}
}
