package yamlfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestLimitsAreNamed(t *testing.T) {
	const many, tooDeep = 2000, "it is nested more than 128 deep"
	indented := func(depth int) (text string) {
		for i := range depth {
			text += strings.Repeat(" ", i+1) + "k:\n"
		}
		return text
	}
	var doubling strings.Builder
	for i := range 25 {
		fmt.Fprintf(&doubling, " a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, test := range map[string]struct{ value, want string }{
		"brackets":               {strings.Repeat("[", many), tooDeep},
		"braces":                 {strings.Repeat("{k: ", many), tooDeep},
		"dashes":                 {"\n " + strings.Repeat("- ", many), tooDeep},
		"explicit keys":          {"\n " + strings.Repeat("? ", many), tooDeep},
		"indentation":            {"\n" + indented(200), tooDeep},
		"anchors":                {strings.Repeat("&a ", many), tooDeep},
		"tags":                   {strings.Repeat("!t ", many), tooDeep},
		"an alias within itself": {"&a {k: *a}", "it is nested more than 100 deep"},
		"aliases of aliases":     {"\n a0: &a0 [x]\n" + doubling.String(), "aliases expand to more than 1000000 values"},
		"aliases of a long text": {"\n a: &a " + strings.Repeat("x", 64<<10) + "\n b: [" + strings.Repeat("*a, ", many) + "]", "aliases expand"},
		"keys":                   {"\n" + strings.Repeat(" k: v\n", maxKeys+1), "f.yaml:4098: one mapping has more than 4096 keys"},
		"deep, but within":       {"\n" + indented(90), ""},
		"wide":                   {"\n k:\n" + strings.Repeat(" - a: &a {b: [c]}\n   d: !!str e\n", maxKeys/2+1), ""},
	} {
		var into struct {
			Raw JSON `yaml:"raw"`
		}
		err := Decode("f.yaml", []byte("raw: "+test.value), &into)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %.200v, want %q", name, err, test.want)
		}
	}
}
