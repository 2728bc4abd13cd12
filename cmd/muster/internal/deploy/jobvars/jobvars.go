// Package jobvars gathers the input variables of Nomad jobs as nomad job run does, for a Nomad server that parses the job.
// That takes one text of definitions, in which no name may repeat.
package jobvars

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/text/suggest"
)

// Set is the variables that a command was given.
type Set struct {
	fromFiles map[string]cty.Value
	fromFlags map[string]string
	// declared are the names that the jobs so far declare. unsure says that one may have more.
	declared []string
	unsure   bool
}

// Read reads the NAME=VALUE pairs of --var, and the files of --var-file. Of two values for a name, the later counts.
func Read(pairs, files []string) (*Set, error) {
	s := &Set{fromFiles: map[string]cty.Value{}, fromFlags: map[string]string{}}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || !hclsyntax.ValidIdentifier(name) {
			return nil, fmt.Errorf("--var: %q is not NAME=VALUE", name)
		}
		s.fromFlags[name] = value
	}
	for _, path := range files {
		if err := s.readFile(path); err != nil {
			return nil, fmt.Errorf("--var-file: %w", err)
		}
	}
	return s, nil
}

// readFile reads definitions in HCL or JSON.
func (s *Set) readFile(path string) error {
	data, err := filesize.Document.ReadFile(path)
	if err != nil {
		return err
	}
	text, err := textfile.Clean(path, data)
	if err != nil {
		return err
	}
	file, mistakes := hclsyntax.ParseConfig([]byte(text), path, hcl.InitialPos)
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		file, mistakes = hcljson.Parse([]byte(text), path)
	}
	if mistakes.HasErrors() {
		return mistakes
	}
	definitions, mistakes := file.Body.JustAttributes()
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		value, more := definitions[name].Expr.Value(nil)
		s.fromFiles[name], mistakes = value, append(mistakes, more...)
	}
	if mistakes.HasErrors() {
		return mistakes
	}
	return nil
}

// For returns the definitions for a job in HCL. Flags beat files, which beat the NOMAD_VAR_NAME variables.
func (s *Set) For(job string) (string, error) {
	// Nomad's dialect of HCL allows a little more, and its mistakes are for Nomad to report.
	file, mistakes := hclsyntax.ParseConfig([]byte(job), "job", hcl.InitialPos)
	s.unsure = s.unsure || mistakes.HasErrors()
	definitions := hclwrite.NewEmptyFile()
	declarations := declarationsIn(file.Body.(*hclsyntax.Body))
	for _, name := range slices.Sorted(maps.Keys(declarations)) {
		s.declared = append(s.declared, name)
		value, found, err := s.valueOf(name, declarations[name])
		if err != nil {
			return "", err
		}
		if found {
			definitions.Body().SetAttributeValue(name, value)
		}
	}
	return string(definitions.Bytes()), nil
}

func (s *Set) valueOf(name string, isText bool) (_ cty.Value, found bool, _ error) {
	origin := "--var " + name
	text, found := s.fromFlags[name]
	if !found {
		if value, found := s.fromFiles[name]; found {
			return value, true, nil
		}
		origin = "NOMAD_VAR_" + name
		text, found = os.LookupEnv(origin)
	}
	if !found || isText {
		return cty.StringVal(text), found, nil
	}
	expression, mistakes := hclsyntax.ParseExpression([]byte(text), origin, hcl.InitialPos)
	if mistakes.HasErrors() {
		return cty.NilVal, false, mistakes
	}
	value, mistakes := expression.Value(nil)
	if mistakes.HasErrors() {
		return cty.NilVal, false, mistakes
	}
	return value, true, nil
}

// Unused returns an error if none of the jobs so far declares one of the names of --var. Files and the environment may have
// more than a job needs.
func (s *Set) Unused() error {
	for _, name := range slices.Sorted(maps.Keys(s.fromFlags)) {
		if !s.unsure && !slices.Contains(s.declared, name) {
			return fmt.Errorf("--var: no job in HCL declares %q: %s", name, suggest.Fix(name, s.declared, "declare it in a variable block"))
		}
	}
	return nil
}

// declarationsIn returns the variables that a job declares, and for each whether a value on the command line is text. That of
// a list, a map or a boolean is an expression.
func declarationsIn(job *hclsyntax.Body) map[string]bool {
	isText := map[string]bool{}
	for _, block := range job.Blocks {
		attributes := block.Body.Attributes
		switch {
		case block.Type == "variables":
			for name, attribute := range attributes {
				isText[name] = defaultIsText(attribute)
			}
		case block.Type != "variable" || len(block.Labels) != 1:
		case attributes["type"] != nil:
			isText[block.Labels[0]] = slices.Contains([]string{"string", "number"}, hcl.ExprAsKeyword(attributes["type"].Expr))
		default:
			isText[block.Labels[0]] = defaultIsText(attributes["default"])
		}
	}
	return isText
}

// defaultIsText reports whether a variable with no type, and this default or none, takes text. So does one whose default
// calls a function, since only Nomad has those.
func defaultIsText(fallback *hclsyntax.Attribute) bool {
	if fallback == nil {
		return true
	}
	value, _ := fallback.Expr.Value(nil)
	return slices.ContainsFunc([]cty.Type{cty.String, cty.Number, cty.DynamicPseudoType}, value.Type().Equals)
}
