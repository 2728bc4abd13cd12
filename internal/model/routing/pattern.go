package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// Pattern returns an RE2 expression that matches the whole of the text that has a condition's subject, exactly when the
// condition holds, ignoring its Not. That text is the Host header for a host, the path with its query for a path or a
// query parameter, and otherwise the subject itself.
func (c Condition) Pattern() string {
	if c.Test == MatchesWhole {
		return c.Value
	}
	switch c.Subject {
	case Host:
		return c.hostPattern()
	case Path:
		return c.pathPattern()
	case Query:
		return c.queryPattern(asWritten)
	default:
		if c.Test != Matches {
			return regexp.QuoteMeta(c.Value)
		}
		return SearchPattern(c.Value)
	}
}

// SearchPattern returns the pattern that matches the whole of any text in which a valid Go expression finds a match.
func SearchPattern(regex string) string {
	return anything + printer{delimiter: noDelimiter, begin: "^", end: "$"}.print(regex, 0) + anything
}

func (c Condition) hostPattern() string {
	const port = `(?::\d*)?`
	switch c.Test {
	case EndsWith:
		return `(?i)[^:]+` + regexp.QuoteMeta(c.Value) + port
	case Matches:
		return `[^:]*` + printer{delimiter: ':', begin: "^", end: port + "$"}.print(c.Value, syntax.FoldCase) + `[^:]*` + port
	default:
		if strings.Contains(c.Value, ":") {
			return `(?i)\[` + c.Value + `\]` + port
		}
		return `(?i)` + regexp.QuoteMeta(c.Value) + port
	}
}

var escape = regexp.MustCompile(`(?:%[[:xdigit:]]{2})+`)

// query is the pattern of what may follow a path.
const query = `(?:\?` + anything + `)?`

func (c Condition) flags() syntax.Flags {
	if c.IgnoreCase {
		return syntax.FoldCase
	}
	return 0
}

func (c Condition) pathPattern() string {
	literal := escape.ReplaceAllString(regexp.QuoteMeta(c.Value), "(?i:$0)")
	if c.IgnoreCase {
		literal = "(?i)" + literal
	}
	switch c.Test {
	case StartsWith:
		return literal + anything
	case Under:
		return literal + `(?:[/?]` + anything + `)?`
	case Matches:
		return `[^?]*` + printer{delimiter: '?', begin: "^", end: query + "$"}.print(c.Value, c.flags()) + anything
	default:
		return literal + query
	}
}

func (c Condition) queryPattern(s spelling) string {
	const rest = `(?:&` + anything + `)?`
	upToValue := `[^?]*\?(?:` + anything + `&)?` + encodings(c.Key, s)
	switch {
	case c.Test == Exists:
		return upToValue + `(?:[=&]` + anything + `)?`
	case c.Test == Is && c.Value == "":
		return upToValue + `=?` + rest
	case c.Test == Is:
		return upToValue + "=" + encodings(c.Value, s) + rest
	}
	// RE2 cannot look behind, so ^ is taken to hold at the value's start and nowhere after it.
	atStart := printer{delimiter: '&', end: rest + "$", spelling: s}.print(c.Value, 0)
	later := printer{delimiter: '&', begin: nothing, end: rest + "$", spelling: s}.print(c.Value, 0)
	value := `=(?:` + atStart + `|[^&]+` + later + `)` + anything
	if matchesEmpty, _ := regexp.MatchString(c.Value, ""); matchesEmpty {
		value = `(?:` + value + `|` + rest + `)`
	}
	return upToValue + value
}

// encodings returns a pattern for the ways in which clients write a text in a query. Only inAnyEncoding has the escapes
// of letters and digits, which no ordinary client makes.
func encodings(text string, s spelling) string {
	var pattern strings.Builder
	for _, b := range []byte(text) {
		switch {
		case isUnreserved(b) && s == asWritten:
			pattern.WriteString(quoteRune(rune(b)))
		case b == ' ':
			pattern.WriteString(`(?:\+|%20)`)
		case b > '~' || b < ' ' || strings.IndexByte("&+%#", b) >= 0:
			fmt.Fprintf(&pattern, `(?i:%%%02x)`, b)
		default:
			fmt.Fprintf(&pattern, `(?:%s|(?i:%%%02x))`, quoteRune(rune(b)), b)
		}
	}
	return pattern.String()
}

// HoldsForEmptyHeader reports whether a header's test, without its Not, holds for an empty value.
func (c Condition) HoldsForEmptyHeader() bool {
	if c.Test == Matches || c.Test == MatchesWhole {
		matches, _ := regexp.MatchString(c.Value, "")
		return matches
	}
	return c.Test == Is && c.Value == ""
}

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
