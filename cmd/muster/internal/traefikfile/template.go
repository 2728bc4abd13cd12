package traefikfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"text/template"
	"unicode"

	sprig "github.com/go-task/slim-sprig/v3"

	"github.com/muster/muster/internal/lists"
)

// render runs a template, within a budget.
func (d *document) render(text string) (string, error) {
	var rendered budget
	functions := d.functions()
	for name, function := range functions {
		functions[name] = rendered.metered(name, function)
	}
	// Its errors name the template and the line, and take a % in the name for a verb.
	parsed, err := template.New(strings.ReplaceAll(d.path, "%", "_")).Funcs(functions).Parse(text)
	if err != nil {
		return "", err
	}
	for _, each := range parsed.Templates() {
		meterLists(each.Root)
	}
	if err := parsed.Execute(&rendered, false); errors.Is(err, errTooLong) || errors.Is(err, errTooCostly) {
		return "", fmt.Errorf("%s: %w", d.path, err)
	} else if err != nil {
		return "", err
	}
	return rendered.text.String(), nil
}

// functions returns those of Traefik's templates, less the ones that would give each replica another result, such as the time.
func (d *document) functions() template.FuncMap {
	lookUp := func(name string) string {
		value, isSet := os.LookupEnv(name)
		if !isSet {
			d.unset = lists.AppendNew(d.unset, name)
		}
		return value
	}
	functions := sprig.HermeticTxtFuncMap()
	delete(functions, "randInt")
	delete(functions, "ago")
	maps.Copy(functions, template.FuncMap{
		"env": lookUp, "expandenv": func(text string) string { return os.Expand(text, lookUp) },
		"split": strings.Split,
		"normalize": func(name string) string {
			return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }), "-")
		},
		// These are built in, and are listed only so that they count against the budget.
		"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
	})
	return functions
}
