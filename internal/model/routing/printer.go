package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// printer writes a parsed expression for Envoy, which matches whole headers where a condition
// is about one part of a header. It writes only ASCII, which RE2 reads alike as UTF-8 and as Latin-1.
type printer struct {
	// delimiter is a character that ends the part, and that the expression may thus not match.
	delimiter rune
	// begin and end are written for ^ and $.
	begin, end string
	keepGroups bool
	spelling   spelling
	// atTail says that nothing of the expression follows, and narrowed that the spelling has made a difference.
	atTail, narrowed bool
	text             strings.Builder
}

// noDelimiter is for a part that is the whole header.
const noDelimiter = -1

// print returns an expression rewritten, or one that matches nothing if it is not valid.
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
		p.spelledClass(func(c rune) bool {
			i, isEdge := slices.BinarySearch(re.Rune, c)
			return isEdge || i%2 == 1
		})
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		p.spelledClass(func(rune) bool { return true })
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
		p.repeat(re)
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
	p.text.WriteByte('(')
	if !captures {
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

var repeatSigns = map[syntax.Op]string{syntax.OpStar: "*", syntax.OpPlus: "+", syntax.OpQuest: "?"}

func (p *printer) repeat(re *syntax.Regexp) {
	// All readings of what a path's final ".*" or ".+" matches match it too, so it needs no narrowing.
	isAny := re.Sub[0].Op == syntax.OpAnyChar || re.Sub[0].Op == syntax.OpAnyCharNotNL
	if p.atTail && isAny && (re.Op == syntax.OpStar || re.Op == syntax.OpPlus) {
		if re.Op == syntax.OpPlus {
			p.write(re.Sub[0])
		}
		p.text.WriteString(`[^?]*`)
		return
	}
	defer func(atTail bool) { p.atTail = atTail }(p.atTail)
	p.atTail = p.atTail && re.Op == syntax.OpQuest
	if op := re.Sub[0].Op; op == syntax.OpCharClass || op == syntax.OpAnyCharNotNL || op == syntax.OpCapture {
		p.write(re.Sub[0])
	} else {
		p.group(false, re.Sub[0])
	}
	switch {
	case re.Op != syntax.OpRepeat:
		p.text.WriteString(repeatSigns[re.Op])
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
		if (has(c) && c != p.delimiter) != negated {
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
		p.text.WriteByte('[')
		if negated {
			p.text.WriteByte('^')
		}
		for i := 0; i < len(listed); i++ {
			first := listed[i]
			for i+1 < len(listed) && listed[i+1] == listed[i]+1 {
				i++
			}
			p.text.WriteString(quoteRune(first))
			if listed[i] != first {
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
