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
	tree, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return err
	}
	if cost, err := costOf(tree); err != nil {
		return err
	} else if cost > maxRegexCost {
		return errors.New("the regular expression is too large once its repeats are spelt out")
	}
	return nil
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

// printer writes a parsed expression for Envoy, which matches whole headers where a condition
// is about one part of a header. It writes only ASCII, which RE2 reads alike as UTF-8 and as Latin-1.
type printer struct {
	// fence is a character that ends the part, and that the expression may thus not match.
	fence rune
	// begin and end are written for ^ and $.
	begin, end string
	keepGroups bool
	spelling   spelling
	// atTail says that nothing of the expression follows, and narrowed that the spelling has made a difference.
	atTail, narrowed bool
	text             strings.Builder
}

// noFence is no character at all.
const noFence = -1

func (p printer) print(regex string, flags syntax.Flags) string {
	tree, err := syntax.Parse(regex, syntax.Perl|flags)
	if err != nil {
		return nothing
	}
	p.write(tree)
	return p.text.String()
}

func (p *printer) write(re *syntax.Regexp) {
	switch re.Op {
	case syntax.OpLiteral:
		p.literal(re.Rune, re.Flags&syntax.FoldCase != 0)
	case syntax.OpCharClass:
		p.spelt(func(c rune) bool {
			i, isEdge := slices.BinarySearch(re.Rune, c)
			return isEdge || i%2 == 1
		})
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		p.spelt(func(rune) bool { return true })
	case syntax.OpBeginText, syntax.OpBeginLine:
		p.text.WriteString(p.begin)
	case syntax.OpEndText, syntax.OpEndLine:
		p.text.WriteString(p.end)
	case syntax.OpWordBoundary:
		p.text.WriteString(`\b`)
	case syntax.OpNoWordBoundary:
		p.text.WriteString(`\B`)
	case syntax.OpNoMatch:
		p.text.WriteString(nothing)
	case syntax.OpConcat:
		p.concat(re.Sub)
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		if !p.writeOpenEnd(re) {
			p.repeat(re)
		}
	default:
		p.group(re.Op == syntax.OpCapture && p.keepGroups, re.Sub...)
	}
}

func (p *printer) concat(parts []*syntax.Regexp) {
	atTail := p.atTail
	for i, part := range parts {
		p.atTail = atTail && !slices.ContainsFunc(parts[i+1:], func(later *syntax.Regexp) bool { return later.Op != syntax.OpEndText })
		p.write(part)
	}
	p.atTail = atTail
}

func (p *printer) group(captures bool, alternatives ...*syntax.Regexp) {
	if p.text.WriteByte('('); !captures {
		p.text.WriteString("?:")
	}
	for i, alternative := range alternatives {
		if i > 0 {
			p.text.WriteByte('|')
		}
		p.write(alternative)
	}
	p.text.WriteByte(')')
}

func (p *printer) repeat(re *syntax.Regexp) {
	defer func(atTail bool) { p.atTail = atTail }(p.atTail)
	p.atTail = p.atTail && re.Op == syntax.OpQuest
	if op := re.Sub[0].Op; op == syntax.OpCharClass || op == syntax.OpAnyCharNotNL || op == syntax.OpCapture {
		p.write(re.Sub[0])
	} else {
		p.group(false, re.Sub[0])
	}
	switch {
	case re.Op != syntax.OpRepeat:
		p.text.WriteString(map[syntax.Op]string{syntax.OpStar: "*", syntax.OpPlus: "+", syntax.OpQuest: "?"}[re.Op])
	case re.Max < 0:
		fmt.Fprintf(&p.text, "{%d,}", re.Min)
	default:
		fmt.Fprintf(&p.text, "{%d,%d}", re.Min, re.Max)
	}
	if re.Flags&syntax.NonGreedy != 0 {
		p.text.WriteByte('?')
	}
}

// class writes a set of characters. Those beyond ASCII are all in it or all not, as the last one is.
func (p *printer) class(has func(rune) bool) {
	negated := has(unicode.MaxRune)
	var listed []rune
	for c := range rune(unicode.MaxASCII + 1) {
		if (has(c) && c != p.fence) != negated {
			listed = append(listed, c)
		}
	}
	switch {
	case len(listed) == 0 && negated:
		p.text.WriteString(`(?s:.)`)
	case len(listed) == 0:
		p.text.WriteString(nothing)
	case len(listed) == 1 && !negated:
		p.text.WriteString(quoteRune(listed[0]))
	default:
		if p.text.WriteByte('['); negated {
			p.text.WriteByte('^')
		}
		for i := 0; i < len(listed); i++ {
			first := listed[i]
			for i+1 < len(listed) && listed[i+1] == listed[i]+1 {
				i++
			}
			if p.text.WriteString(quoteRune(first)); listed[i] != first {
				p.text.WriteString("-" + quoteRune(listed[i]))
			}
		}
		p.text.WriteByte(']')
	}
}

func quoteRune(c rune) string {
	switch {
	case c < ' ' || c > '~':
		return fmt.Sprintf(`\x%02x`, c)
	case c == '-':
		return `\-`
	default:
		return regexp.QuoteMeta(string(c))
	}
}

// Rewrite is a replacement in the form that Envoy takes.
type Rewrite struct {
	// Regex is RE2, and Substitution has \1 for a group.
	Regex, Substitution string
}

// Rewrite is for a valid step.
func (s RedirectRegex) Rewrite() Rewrite {
	rewrite, _ := newRewrite(s.Regex, s.Replacement)
	return rewrite
}

func newRewrite(regex, replacement string) (Rewrite, error) {
	if err := ValidateRegex(regex); err != nil {
		return Rewrite{}, err
	}
	if err := validateText("the replacement", replacement); err != nil {
		return Rewrite{}, err
	}
	tree, _ := syntax.Parse(regex, syntax.Perl) // It is valid.
	names := tree.CapNames()
	var err error
	substitution := groupReference.ReplaceAllStringFunc(replacement, func(reference string) string {
		if literal, isLiteral := map[string]string{"$$": "$", `\`: `\\`}[reference]; isLiteral {
			return literal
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
	return "(?:" + printer{fence: noFence, begin: start, end: "$", keepGroups: true}.print(regex, 0) + ")"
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
		return cmp.Or(map[string]string{"$": "$$", `\\`: `\`}[token], "${"+token[1:]+"}")
	})
	return regexp.MustCompile(r.Regex).ReplaceAllString(text, template)
}
