// Package manualtest reads the README and the pages under docs, for the tests that keep them true.
// Each kind of example is loaded by a test of the package that reads that kind.
package manualtest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tableast "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"

	"github.com/muster/muster/internal/testutil/checkout"
)

// Page is one Markdown file.
type Page struct {
	// Name is its path in the repository.
	Name string
	// Anchors are those that GitHub gives its headings.
	Anchors []string
	Blocks  []Block
	// Spans are the pieces of code within its text, and Links the targets of its links and images.
	Spans, Links []Piece
	// Rows are those of all its tables, each with the cells of its table's head.
	Rows []Row
}

// Piece is some text, and its place as FILE:LINE.
type Piece struct{ Place, Text string }

// Block is fenced code. Its fence names a language and perhaps a kind, as in "hcl nomad-task".
type Block struct {
	Piece
	Language, Kind string
	// Section is the anchor of the heading above it.
	Section string
}

// Row is plain text.
type Row struct{ Head, Cells []string }

// Path is that of a file in the repository.
func Path(name string) string { return checkout.Path(name) }

// Pages reads the whole manual.
func Pages(tb testing.TB) []Page {
	tb.Helper()
	pages := []Page{Read(tb, "README.md")}
	for _, name := range Files(tb, "docs", ".md") {
		pages = append(pages, Read(tb, name))
	}
	return pages
}

// Files lists those with one ending anywhere below a folder of the repository. There must be one.
func Files(tb testing.TB, folder, ending string) (names []string) {
	tb.Helper()
	err := fs.WalkDir(os.DirFS(Path(".")), folder, func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ending) {
			names = append(names, name)
		}
		return err
	})
	if err != nil || len(names) == 0 {
		tb.Fatalf("found no *%s in %s: %v", ending, folder, err)
	}
	return names
}

// File reads a file of the repository.
func File(tb testing.TB, name string) Piece {
	tb.Helper()
	content, err := os.ReadFile(Path(name))
	if err != nil {
		tb.Fatal(err)
	}
	return Piece{name, string(content)}
}

// Blocks returns the manual's blocks in some languages. There must be one.
func Blocks(tb testing.TB, languages ...string) (blocks []Block) {
	tb.Helper()
	for _, page := range Pages(tb) {
		for _, block := range page.Blocks {
			if slices.Contains(languages, block.Language) {
				blocks = append(blocks, block)
			}
		}
	}
	if len(blocks) == 0 {
		tb.Fatalf("the manual has no block in %v", languages)
	}
	return blocks
}

// Read reads one page.
func Read(tb testing.TB, name string) Page {
	tb.Helper()
	return parse(name, []byte(File(tb, name).Text))
}

func parse(name string, source []byte) Page {
	page, offset, section := Page{Name: name}, 0, ""
	piece := func(content string) Piece {
		return Piece{fmt.Sprintf("%s:%d", name, 1+bytes.Count(source[:offset], []byte("\n"))), content}
	}
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	walk(root, func(node ast.Node) {
		if node.Type() == ast.TypeBlock && node.Lines().Len() > 0 {
			offset = node.Lines().At(0).Start
		}
		switch node := node.(type) {
		case *ast.Text:
			offset = node.Segment.Start
		case *ast.Heading:
			section = page.addAnchor(plain(node, source))
		case *ast.FencedCodeBlock:
			block := Block{Piece: piece(string(node.Lines().Value(source))), Section: section}
			if node.Info != nil {
				block.Language, block.Kind, _ = strings.Cut(string(node.Info.Value(source)), " ")
			}
			page.Blocks = append(page.Blocks, block)
		case *ast.CodeSpan:
			page.Spans = append(page.Spans, piece(plain(node, source)))
		case *ast.Link:
			page.Links = append(page.Links, piece(string(node.Destination)))
		case *ast.Image:
			page.Links = append(page.Links, piece(string(node.Destination)))
		case *ast.HTMLBlock:
			for _, match := range htmlLink.FindAllSubmatch(node.Lines().Value(source), -1) {
				page.Links = append(page.Links, piece(string(match[1])))
			}
		case *tableast.TableRow:
			page.Rows = append(page.Rows, Row{cells(node.Parent().FirstChild(), source), cells(node, source)})
		}
	})
	return page
}

var (
	htmlLink    = regexp.MustCompile(`\b(?:src|href)="([^"]*)"`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func (p *Page) addAnchor(heading string) string {
	first := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := first
	for repeat := 1; slices.Contains(p.Anchors, anchor); repeat++ {
		anchor = fmt.Sprintf("%s-%d", first, repeat)
	}
	p.Anchors = append(p.Anchors, anchor)
	return anchor
}

func walk(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		walk(child, visit)
	}
}

func plain(node ast.Node, source []byte) string {
	var all strings.Builder
	walk(node, func(node ast.Node) {
		if words, isText := node.(*ast.Text); isText {
			all.Write(words.Value(source))
		}
	})
	return strings.ReplaceAll(all.String(), "\n", " ")
}

func cells(row ast.Node, source []byte) (texts []string) {
	for cell := row.FirstChild(); cell != nil; cell = cell.NextSibling() {
		texts = append(texts, plain(cell, source))
	}
	return texts
}
