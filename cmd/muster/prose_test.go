package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// proseEdges are the only functions that may look into prose, as PACKAGE.FUNCTION or a whole PACKAGE, each with the reason.
var proseEdges = map[string]string{
	"saved.Upgrade":           "release 217d54d saved one subject only as text",
	"saved.upgradeConditions": "release 217d54d saved the watcher's marks only as text",
	"consul.meaningOf":        "Consul's errors differ only in their bodies",
	"consul.mapPermission":    "encoding/json has no type for the error of an unknown field",
	"nomad.describe":          "only the body of a 404 says that it is from Nomad",
	"translate.unmarshalJSON": "protojson has no type for its errors, and starts them with a position",
	"nack":                    "Envoy's rejections are only text",
	"dns01.redact":            "providers' libraries quote credentials in their errors, and it relies on no wording",
}

// proseFields are the names of the fields, in this module's structs, whose strings are written for people.
var proseFields = []string{"Subject", "Cause", "Fix", "Reason", "Why", "Told", "Unseen", "Refusal", "Error"}

// A message must be free to change its wording, so code goes by kinds, sentinel errors and error types.
func TestNothingReadsProseBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it type-checks the whole product")
	}
	product := listProduct(t)
	usedEdges := map[string]bool{}
	for _, p := range product.packages {
		var files []*ast.File
		for _, name := range p.GoFiles {
			files = append(files, product.parse(t, filepath.Join(p.Dir, name), nil))
		}
		for _, found := range product.findProseReaders(t, p.ImportPath, files) {
			inPackage, _, _ := strings.Cut(found.function, ".")
			usedEdges[found.function], usedEdges[inPackage] = true, true
			if proseEdges[found.function]+proseEdges[inPackage] == "" {
				t.Errorf("%s: %s %s", found.at, found.function, found.what)
			}
		}
	}
	for edge := range proseEdges {
		if !usedEdges[edge] {
			t.Errorf("%s reads no prose: take it off the list", edge)
		}
	}

	// The check itself is held to a sample, in which the functions named bad must be found, and no others.
	var got []string
	for _, found := range product.findProseReaders(t, module+"sample", []*ast.File{product.parse(t, "sample.go", proseSample)}) {
		got = append(got, strings.TrimPrefix(found.function, "sample."))
	}
	if want := []string{"badCut", "badRegexp", "badVariable", "badSprint", "badCompare", "badSwitch", "badSubject"}; !slices.Equal(got, want) {
		t.Errorf("in the sample, found %q, want %q", got, want)
	}
}

const proseSample = `package sample

import ("fmt"; "regexp"; "strings"; "` + module + `catalog")

const gone = "it is gone"

func badCut(p catalog.Problem)          { strings.Cut(p.Subject, " ") }
func badRegexp(p catalog.Problem)       { regexp.MustCompile("a").ReplaceAllString(p.Fix, "") }
func badVariable(err error) bool        { text := strings.ToLower(err.Error()); return strings.Contains(text, "a") }
func badSprint(err error) bool          { return strings.HasPrefix(fmt.Sprint(err), "a") }
func badCompare(c catalog.Condition) bool { return c.Reason == gone }
func badSwitch(err error)               { switch err.Error() { case "EOF": } }
func badSubject(name string) any        { return catalog.Problem{Subject: "service " + name} }
func empty(p catalog.Problem) bool      { return p.Cause == "" }
func changed(a, b error) bool           { return a.Error() != b.Error() }
func shown(p catalog.Problem) string    { return strings.Join([]string{p.Cause, p.Fix}, ": ") }
`

type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

// product is the packages of this module that the command links, with the means to type-check them.
type product struct {
	packages []listedPackage
	fileSet  *token.FileSet
	importer types.Importer
}

func listProduct(t *testing.T) *product {
	t.Helper()
	args := []string{"list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles"}
	// With the test's own mode, nothing has to be compiled again.
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	output, err := exec.CommandContext(t.Context(), "go", append(args, ".")...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	p, exports := &product{fileSet: token.NewFileSet()}, map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var listed listedPackage
		if err := decoder.Decode(&listed); err != nil { //nolint:musttag // The names are those of go list.
			t.Fatal(err)
		}
		exports[listed.ImportPath] = listed.Export
		if strings.HasPrefix(listed.ImportPath, module) {
			p.packages = append(p.packages, listed)
		}
	}
	p.importer = importer.ForCompiler(p.fileSet, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return p
}

func (p *product) parse(t *testing.T, name string, source any) *ast.File {
	t.Helper()
	file, err := parser.ParseFile(p.fileSet, name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// proseReader is a place where code depends on the wording of prose.
type proseReader struct {
	at             token.Position
	function, what string
}

func (p *product) findProseReaders(t *testing.T, path string, files []*ast.File) (readers []proseReader) {
	t.Helper()
	scan := proseScan{tainted: map[types.Object]bool{}, Info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}}
	checked, err := (&types.Config{Importer: p.importer}).Check(path, p.fileSet, files, scan.Info)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		for _, declaration := range file.Decls {
			name := checked.Name()
			if function, ok := declaration.(*ast.FuncDecl); ok {
				name += "." + function.Name.Name
			}
			for node := range ast.Preorder(declaration) {
				if what := scan.visit(node); what != "" {
					readers = append(readers, proseReader{p.fileSet.Position(node.Pos()), name, what})
				}
			}
		}
	}
	return readers
}

// proseScan follows prose through expressions and variables, but not into the functions that it is passed to.
type proseScan struct {
	*types.Info
	tainted map[types.Object]bool
}

// visit says how a node depends on wording, if it does.
func (s proseScan) visit(node ast.Node) string {
	switch n := node.(type) {
	case *ast.AssignStmt:
		for i, target := range n.Lhs {
			if name, ok := target.(*ast.Ident); ok && s.isProse(n.Rhs[min(i, len(n.Rhs)-1)]) {
				s.tainted[s.ObjectOf(name)] = true
			}
		}
	case *ast.CallExpr:
		if callee := s.callee(n); looksInto(callee) && slices.ContainsFunc(n.Args, s.isProse) {
			return "passes prose to " + callee
		}
	case *ast.BinaryExpr:
		if (n.Op == token.EQL || n.Op == token.NEQ) && (s.isProse(n.X) && s.text(n.Y) != "" || s.isProse(n.Y) && s.text(n.X) != "") {
			return "compares prose with a constant"
		}
	case *ast.SwitchStmt:
		if n.Tag != nil && s.isProse(n.Tag) {
			return "switches on prose"
		}
	case *ast.KeyValueExpr:
		if key, ok := n.Key.(*ast.Ident); ok && key.Name == "Subject" {
			return s.untypedSubject(n.Value)
		}
	}
	return ""
}

// untypedSubject objects to a subject that the page and explain would need to look up, and could not.
func (s proseScan) untypedSubject(value ast.Expr) string {
	for node := range ast.Preorder(value) {
		if literal, ok := node.(*ast.BasicLit); ok {
			noun, _, _ := strings.Cut(s.text(literal), " ")
			if slices.Contains([]string{"service", "gateway", "ingress-gateway", "source", "intention", "intentions"}, noun) {
				return fmt.Sprintf("names the %s only in prose: use a constructor of internal/problem", noun)
			}
		}
	}
	return ""
}

// looksInto reports whether a function, by its full name, searches or cuts its arguments.
func looksInto(function string) bool {
	name, inStrings := strings.CutPrefix(function, "strings.")
	harmless := []string{"Join", "Clone", "Compare", "NewReader", "ToLower", "ToUpper", "ToValidUTF8", "TrimSpace"}
	return inStrings && !slices.Contains(harmless, name) || strings.Contains(function, "regexp.") || strings.HasPrefix(function, "fmt.Sscan")
}

func (s proseScan) callee(call *ast.CallExpr) string {
	if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
		if function, ok := s.Uses[selector.Sel].(*types.Func); ok {
			return function.FullName()
		}
	}
	return ""
}

// text is the value of a string constant, and is empty for anything else.
func (s proseScan) text(e ast.Expr) string {
	if value := s.Types[e].Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value)
	}
	return ""
}

func (s proseScan) isProse(e ast.Expr) bool {
	if t := s.TypeOf(e); t == nil || !types.Identical(t, types.Typ[types.String]) {
		return false
	}
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return s.tainted[s.ObjectOf(e)]
	case *ast.SelectorExpr:
		owner := s.TypeOf(e.X)
		return slices.Contains(proseFields, e.Sel.Name) && strings.HasPrefix(s.ObjectOf(e.Sel).Pkg().Path(), module) ||
			e.Sel.Name == "Body" && strings.HasSuffix(owner.String(), "StatusError")
	case *ast.BinaryExpr:
		return s.isProse(e.X) || s.isProse(e.Y)
	case *ast.CallExpr:
		callee := s.callee(e)
		isNACK := len(e.Args) == 1 && strings.HasSuffix(s.TypeOf(e.Args[0]).String(), "/nack.Message")
		return isNACK || strings.HasSuffix(callee, ").Error") || strings.HasSuffix(callee, "Status).Message") ||
			strings.HasSuffix(callee, "Status).GetMessage") || slices.ContainsFunc(e.Args, s.isProse) ||
			strings.HasPrefix(callee, "fmt.Sprint") && slices.ContainsFunc(e.Args, s.isError)
	}
	return false
}

func (s proseScan) isError(e ast.Expr) bool {
	return types.AssignableTo(s.TypeOf(e), types.Universe.Lookup("error").Type())
}
