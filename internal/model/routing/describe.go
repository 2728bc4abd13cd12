package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// String describes a match for people, alike for matches that differ only in order. A host and a path read as in a URL:
// *.shop.test/cart.
func (m Match) String() string {
	var host, path string
	var others []string
	for _, c := range m {
		switch {
		case c.Subject == Host && !c.Not && c.Test == Is && host == "":
			host = c.Value
		case c.Subject == Host && !c.Not && c.Test == EndsWith && host == "":
			host = "*" + c.Value
		case c.HoldsAlways():
		case c.IsLiteralPath() && c.Test == Under && !c.IgnoreCase && path == "":
			path = c.Value
		default:
			others = append(others, c.String())
		}
	}
	slices.Sort(others)
	return strings.Join(append([]string{cmp.Or(host, "*") + cmp.Or(path, "/")}, slices.Compact(others)...), " and ")
}

// HoldsAlways reports whether a condition only asks for a path that starts with a slash.
func (c Condition) HoldsAlways() bool {
	return c.IsLiteralPath() && c.Test == StartsWith && c.Value == "/"
}

var (
	subjectWords = []string{"host", "path", "method", "header", "query parameter", "client", "ALPN"}
	testWords    = []string{"is", "starts with", "is under", "ends with", "matches", "exists", "is within", "is spelt like"}
)

// String describes a condition for people.
func (c Condition) String() string {
	words := []string{subjectWords[c.Subject]}
	if c.Key != "" {
		words = append(words, strconv.Quote(c.Key))
	}
	words = append(words, testWords[c.Test])
	switch c.Test {
	case Exists:
	case Within:
		words = append(words, fmt.Sprint(c.Ranges))
	default:
		words = append(words, strconv.Quote(c.Value))
	}
	if c.IgnoreCase {
		words = append(words, "in any case")
	}
	if c.Not {
		return "not (" + strings.Join(words, " ") + ")"
	}
	return strings.Join(words, " ")
}
