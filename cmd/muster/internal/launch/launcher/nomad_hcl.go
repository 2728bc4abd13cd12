package launcher

import (
	"bytes"
	_ "embed"
	"fmt"
	"strings"
	"text/template"
	"unicode"
)

//go:embed tasks.hcl.tmpl
var tasksText string

var tasksTemplate = template.Must(template.New("tasks").Funcs(template.FuncMap{"quote": hclString, "lines": strings.Lines}).Parse(tasksText))

// HCL writes the proxy's [Additions] as blocks to paste into a group.
func (p NomadProxy) HCL() ([]byte, error) {
	additions, err := p.Additions()
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = tasksTemplate.Execute(&text, additions)
	return text.Bytes(), err
}

// hclString quotes a text for HCL, and leaves ${...} as it is.
func hclString(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case unicode.IsControl(r):
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}
