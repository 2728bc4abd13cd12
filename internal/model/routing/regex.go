package routing

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The limits on a regular expression.
const (
	MaxRegexLength = 1024
	// maxRegexCost is in RE2's instructions, by an estimate that errs on the high side.
	maxRegexCost = 8000
	// EnvoyRegexLimit is the size of program that Envoy has to accept. Its own limit is 100.
	EnvoyRegexLimit = 32768
)

const (
	anything = `(?s:.*)`
	nothing  = `(?:\b\B)`
)

// ValidateRegex checks a Go regular expression against what Envoy's RE2 takes.
func ValidateRegex(regex string) error {
	if len(regex) > MaxRegexLength {
		return fmt.Errorf("the regular expression is longer than %d bytes", MaxRegexLength)
	}
	return checkCost(regex)
}

// checkCost fails for an expression that is not valid, or that is too large for Envoy.
func checkCost(regex string) error {
	tree, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return err
	}
	cost, err := costOf(tree)
	return cmp.Or(err, Ensure(cost <= maxRegexCost, "the regular expression is too large once its repeats are spelt out"))
}

// RegexCost estimates the instructions that RE2 compiles a valid expression to. It is 0 for none.
func RegexCost(regex string) int {
	tree, err := syntax.Parse(regex, syntax.Perl)
	if err != nil || regex == "" {
		return 0
	}
	cost, _ := costOf(tree) // It is valid.
	return cost
}

// costOf estimates the instructions for a parsed expression, and fails for one that RE2 would read otherwise.
func costOf(re *syntax.Regexp) (cost int, err error) {
	// A class with the characters beyond ASCII takes this many instructions to read UTF-8.
	const beyondASCII = 16
	for _, sub := range re.Sub {
		inner, err := costOf(sub)
		if err != nil {
			return 0, err
		}
		cost += inner + 1
	}
	switch re.Op {
	case syntax.OpLiteral:
		if slices.ContainsFunc(re.Rune, func(r rune) bool { return r > unicode.MaxASCII }) {
			return 0, errors.New("the regular expression has a character beyond ASCII: write it as it is on the wire, such as %C3%A9")
		}
		return 3 * len(re.Rune), nil
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return len(re.Rune) + beyondASCII, nil
	case syntax.OpRepeat:
		return min(cost*max(re.Min+1, re.Max), maxRegexCost+1), nil
	case syntax.OpEndText, syntax.OpEndLine:
		return 2 * beyondASCII, nil
	default:
		return cost + 2, nil
	}
}

// Rewrite is a replacement in the form that Envoy takes.
type Rewrite struct {
	// Regex is RE2, and Substitution has \1 for a group.
	Regex, Substitution string
}

// Rewrite returns the replacement of a valid step in Envoy's form.
func (s RedirectRegex) Rewrite() Rewrite {
	rewrite, _ := newRewrite(s.Regex, s.Replacement)
	return rewrite
}

// newRewrite converts a replacement from Go's form to Envoy's.
func newRewrite(regex, replacement string) (Rewrite, error) {
	if err := cmp.Or(ValidateRegex(regex), ValidateText("the replacement", replacement)); err != nil {
		return Rewrite{}, err
	}
	tree, _ := syntax.Parse(regex, syntax.Perl) // It is valid.
	names := tree.CapNames()
	var err error
	substitution := groupReference.ReplaceAllStringFunc(replacement, func(reference string) string {
		switch reference {
		case "$$":
			return "$"
		case `\`:
			return `\\`
		}
		name := strings.Trim(reference, "${}")
		number, notNumber := strconv.Atoi(name)
		if notNumber != nil {
			number = slices.Index(names, name)
		}
		switch {
		case number < 0 || number >= len(names):
			return ""
		case number > 9:
			err = errors.New("the replacement refers to a group past the ninth, which Envoy cannot do")
		}
		return `\` + strconv.Itoa(number)
	})
	return Rewrite{withStart(regex, "^"), substitution}, err
}

// withStart writes an expression with its groups, and with some text in place of its ^.
func withStart(regex, start string) string {
	return "(?:" + printer{delimiter: noDelimiter, begin: start, end: "$", keepGroups: true}.print(regex, 0) + ")"
}

var groupReference = regexp.MustCompile(`\\|\$\$|\$\{\w+\}|\$\w+`)

// anchoredAtStart reports whether a valid expression can match only at the start of a text.
func anchoredAtStart(regex string) bool {
	tree, _ := syntax.Parse(regex, syntax.Perl)
	for tree.Op == syntax.OpConcat || tree.Op == syntax.OpCapture {
		tree = tree.Sub[0]
	}
	return tree.Op == syntax.OpBeginText
}

var substitutionToken = regexp.MustCompile(`\\[\\\d]|\$`)

// Apply replaces each match in a text, as Envoy does. The rewrite is that of a valid step.
func (r Rewrite) Apply(text string) string {
	template := substitutionToken.ReplaceAllStringFunc(r.Substitution, func(token string) string {
		switch token {
		case "$":
			return "$$"
		case `\\`:
			return `\`
		}
		return "${" + token[1:] + "}"
	})
	return regexp.MustCompile(r.Regex).ReplaceAllString(text, template)
}
