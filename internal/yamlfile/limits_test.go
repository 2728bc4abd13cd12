package yamlfile

import (
	"fmt"
	"strings"
	"testing"
)

func nested(open, closing string, depth int) string {
	return strings.Repeat(open, depth) + "1" + strings.Repeat(closing, depth)
}

func indented(depth int) string {
	var text strings.Builder
	for i := range depth {
		text.WriteString(strings.Repeat(" ", i) + "k:\n")
	}
	return text.String()
}

func TestLimitOfNesting(t *testing.T) {
	for name, write := range map[string]func(depth int) string{
		"JSON":        func(depth int) string { return nested("[", "]", depth) },
		"braces":      func(depth int) string { return nested("{k: ", "}", depth) },
		"dashes":      func(depth int) string { return nested("- ", "", depth) },
		"indentation": indented,
	} {
		if _, err := parse("f.yaml", write(128)); err != nil {
			t.Errorf("%s, at the limit: %v", name, err)
		}
		for _, depth := range []int{129, 2000} {
			line := min(strings.Count(write(depth), "\n")+1, 129)
			want := fmt.Sprintf("f.yaml:%d: it is nested more than 128 deep", line)
			if _, err := parse("f.yaml", write(depth)); err == nil || err.Error() != want {
				t.Errorf("%s, %d deep: got %v, want %s", name, depth, err, want)
			}
		}
	}
}

func TestLimitsOfValues(t *testing.T) {
	merges := func(depth int) string { return strings.Repeat("{<<: ", depth) + "{k: v}" + strings.Repeat("}", depth) }
	var doubling strings.Builder
	for i := range 25 {
		fmt.Fprintf(&doubling, ", a%d: &a%[1]d [*a%d, *a%[2]d]", i+1, i)
	}
	for name, test := range map[string]struct{ within, beyond, want string }{
		"passed on to Envoy":     {nested("{k: ", "}", 100), nested("{k: ", "}", 101), "f.yaml:1: raw: it is nested more than 100 deep"},
		"merges":                 {merges(32), merges(33), "f.yaml:1: raw: << is nested more than 32 deep"},
		"aliases of aliases":     {"{}", "{a0: &a0 [x]" + doubling.String() + "}", "f.yaml:1: raw: aliases expand to more than 1000000 values"},
		"an alias within itself": {"{}", "&a {k: *a}", "f.yaml:1: raw: it is nested more than 100 deep"},
	} {
		var into struct {
			Raw JSON `yaml:"raw"`
		}
		if err := Decode("f.yaml", []byte("raw: "+test.within), &into); err != nil {
			t.Errorf("%s, at the limit: %v", name, err)
		}
		if err := Decode("f.yaml", []byte("raw: "+test.beyond), &into); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
}

func TestLimitOfAliases(t *testing.T) {
	// Each alias stands for 1,000 values: a text in the place of a list counts as the list and as its item.
	// The bytes of the file make room for a few more.
	for anchored, most := range map[string]int{"[" + strings.Repeat("x,", 999) + "]": 1004, strings.Repeat("x", 499*64): 1034} {
		decode := func(aliases int) error {
			var into struct {
				One  []string   `yaml:"one"`
				Many [][]string `yaml:"many"`
			}
			return Decode("f.yaml", []byte("one: &a "+anchored+"\nmany: ["+strings.Repeat("*a,", aliases)+"]"), &into)
		}
		if err := decode(most); err != nil {
			t.Errorf("%.9s, at the limit: %v", anchored, err)
		}
		if err := decode(most + 1); err == nil || !strings.Contains(err.Error(), "aliases expand to more than 1000000 values") {
			t.Errorf("%.9s, past the limit: got %v", anchored, err)
		}
	}
}
