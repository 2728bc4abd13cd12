package routing

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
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
