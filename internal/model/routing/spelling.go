package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A request can be spelt in ways that Envoy tells apart and many services do not. A service may
// decode the escapes of a path, take %2F and %5C for slashes, merge slashes, and drop ";parameters"
// from segments. It may take "post" for POST, and pick any one value of a repeated header. This
// file widens and narrows conditions over those readings, so that none leads past an access rule.

// HiddenDotSegment returns the condition for a path with a "." or ".." that Envoy does not resolve, as in
// /public/..%2Fadmin. No pattern can tell where such a path leads.
func HiddenDotSegment() Condition {
	return PathMatches(`(?i)(?:/|%2f|%5c)(?:\.|%2e){1,2}(?:[/;]|%2f|%5c|%3b|$)`)
}

// Possibly returns the match that holds if any reading of a request meets m.
func (m Match) Possibly() Match {
	var wide Match
	for _, c := range m {
		if !c.Not {
			wide = append(wide, c.widened())
		} else if narrow, fits := c.narrowed(query); fits {
			wide = append(wide, narrow)
		}
	}
	return wide
}

// Surely lists what a request that meets m must also meet, for every reading of it to meet m. It
// takes slashes to be merged.
func (m Match) Surely() (further Match) {
	for _, c := range m {
		sure, fits := c.widened(), true
		if !c.Not {
			sure, fits = c.narrowed(`(?:;[^/?%]*)?` + query)
		}
		if !fits {
			sure = c.withPattern(`[^?%;]*` + query)
		}
		if sure.Test == MatchesWhole {
			further = append(further, sure)
		}
	}
	return further
}

func (c Condition) withPattern(pattern string) Condition {
	c.Test, c.Value, c.IgnoreCase = MatchesWhole, pattern, false
	return c
}

// widened returns a condition that also holds for the other spellings of what this one holds for.
func (c Condition) widened() Condition {
	switch {
	case c.Subject == Method:
		return c.withPattern(`(?i)` + c.Pattern())
	case c.Subject == Header && (c.Key == "host" || strings.HasPrefix(c.Key, ":") || strings.HasPrefix(c.Key, "accept")):
		// The first two have one value, and ordinary clients send lists in the Accept headers.
	case c.Subject == Header && c.Test != Exists:
		p := printer{delimiter: noDelimiter, begin: `(?:^|,[ \t]*)`, end: `(?:[ \t]*,|$)`}
		return c.withPatternOr(anything+p.print(c.regex(), 0)+anything, anything+","+anything)
	case c.Subject == Query:
		return c.withPatternOr(c.queryPattern(inAnyEncoding), `[^?]*\?`+anything+`[%+]`+anything)
	case c.Subject == Path && (c.Test != StartsWith || c.Value != "/"):
		p := printer{delimiter: '?', begin: "^", end: `(?:` + parameters + `)?` + query + "$", spelling: inAnyPathSpelling}
		return c.withPatternOr(`[^?]*`+p.print(c.regex(), c.flags())+anything, `[^?]*(?:[%;]|//)`+anything)
	}
	return c
}

// withPatternOr gives a condition a pattern. If that is too large for Envoy, the condition holds for any request that is
// oddly spelt too.
func (c Condition) withPatternOr(pattern, oddlySpelt string) Condition {
	if checkCost(pattern) != nil {
		pattern = `(?:` + c.Pattern() + `)|` + oddlySpelt
	}
	return c.withPattern(pattern)
}

// narrowed returns a condition without the requests that meet this one only as they are written, and reports whether
// Envoy takes it. End is the pattern of what may follow the path. A literal path needs no narrowing.
func (c Condition) narrowed(end string) (_ Condition, fits bool) {
	if c.Subject != Path || c.Test != Matches {
		return c, true
	}
	p := &printer{delimiter: '?', begin: "^", end: end + "$", spelling: inPlainPathSpelling, atTail: true}
	tree, err := syntax.Parse(c.Value, syntax.Perl|c.flags())
	if err != nil {
		return c, true
	}
	if !anchoredAtStart(c.Value) {
		p.spelledClass(func(rune) bool { return true })
		p.text.WriteByte('*')
	}
	p.write(tree)
	if !p.narrowed {
		return c, true
	}
	pattern := p.text.String() + anything
	return c.withPattern(pattern), checkCost(pattern) == nil
}

// regex returns the test of a path or a header as a Go regular expression.
func (c Condition) regex() string {
	start := "^" + regexp.QuoteMeta(c.Value)
	switch c.Test {
	case Matches:
		return c.Value
	case Is:
		return start + "$"
	case Under:
		return start + "(?:/|$)"
	}
	return start
}

// spelling is the forms in which a [printer] lets a character be written.
type spelling uint8

const (
	asWritten spelling = iota
	// inAnyEncoding adds the escapes of a query.
	inAnyEncoding
	// inAnyPathSpelling adds escapes, and lets a slash be any run of separators with parameters before them.
	inAnyPathSpelling
	// inPlainPathSpelling lets a wildcard match no parameter, and no escape but those of its own characters.
	inPlainPathSpelling
)

const (
	parameters = `(?:;|%3[bB])[^/?]*`
	separators = `(?:(?:` + parameters + `)?(?:/|%2[fF]|%5[cC]))+`
)

// spelledClass writes a set of characters in the printer's spelling.
func (p *printer) spelledClass(has func(rune) bool) {
	raw, escaped := has, has
	var others []string
	switch p.spelling {
	case asWritten:
		p.class(has)
		return
	case inAnyEncoding:
		if has(' ') {
			others = append(others, `\+`)
		}
	case inAnyPathSpelling:
		// Envoy has decoded the unreserved characters.
		escaped = func(c rune) bool { return has(c) && (c > unicode.MaxASCII || !isUnreserved(byte(c))) } //nolint:gosec // It is ASCII.
		if has('/') {
			others = append(others, separators)
		}
	case inPlainPathSpelling:
		p.narrowed = true
		raw = func(c rune) bool { return has(c) && c != '%' && c != ';' }
		escaped = func(c rune) bool { return has(c) && c != '/' && c != '\\' && c != ';' }
	}
	others = append(others, escapesOf(escaped)...)
	if len(others) == 0 {
		p.class(raw)
		return
	}
	p.text.WriteString("(?:")
	p.class(raw)
	p.text.WriteString("|" + strings.Join(others, "|") + ")")
}

// escapesOf lists patterns for the escapes of a set of characters.
func escapesOf(has func(rune) bool) (patterns []string) {
	const digits = "0123456789abcdef"
	for high := range rune(8) {
		var lows []byte
		for low := range rune(len(digits)) {
			if has(high<<4 | low) {
				lows = append(lows, digits[low])
			}
		}
		if len(lows) > 0 {
			patterns = append(patterns, fmt.Sprintf("(?i:%%%d[%s])", high, lows))
		}
	}
	if has(unicode.MaxRune) {
		patterns = append(patterns, `(?i:%[89a-f][0-9a-f])+`)
	}
	return patterns
}

// literal writes text. Where spellings are widened, an escape in it stands for its character.
func (p *printer) literal(text []rune, foldsCase bool) {
	for len(text) > 0 {
		r, length := text[0], 1
		widens := p.spelling == inAnyEncoding || p.spelling == inAnyPathSpelling
		if widens && r == '%' && len(text) >= 3 {
			if decoded, err := strconv.ParseUint(string(text[1:3]), 16, 8); err == nil {
				r, length = rune(decoded), 3
			}
		}
		is := func(c rune) bool { return c == r || foldsCase && unicode.ToLower(c) == unicode.ToLower(r) }
		switch {
		case !widens:
			p.class(is)
		case length == 3 && (r > unicode.MaxASCII || slices.Contains([]rune(`/\`), r)):
			// A rule that names %2F is for a service that tells it from a slash.
			fmt.Fprintf(&p.text, "(?i:%%%02x)", r)
		default:
			p.spelledClass(is)
		}
		text = text[length:]
	}
}
