package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// The limits on one rule, once "or" has been multiplied out.
const (
	MaxMatches    = 256
	MaxConditions = 32
)

// Rule is the requests that a route is for. It holds if any of its matches does, and so never if it is empty.
type Rule []Match

// Match is one alternative of a rule. It holds if all of its conditions do.
type Match []Condition

// Always is the rule that holds for everything.
func Always() Rule { return Rule{{}} }

// When is the rule of a single match.
func When(conditions ...Condition) Rule { return Rule{conditions} }

// Subject is the part of a request or connection that a condition is about.
type Subject uint8

// The subjects.
const (
	// Host is without its port and trailing dot, and ignores case. For TCP it is the server name.
	Host Subject = iota
	// Path is without the query, and percent-encoded as on the wire.
	Path
	Method
	Header
	// Query holds if any value of the parameter does.
	Query
	// ClientIP is that of the socket's peer, or the one that the PROXY protocol gives.
	ClientIP
	// ALPN holds if the client offers the protocol. It is for TCP only.
	ALPN
	// Handshake is the label of a connection's filter chain. Only planners test it, by Is or StartsWith, and never negated.
	// Envoy cannot test that there is none, so the empty label stands for every connection with no client certificate.
	Handshake
	// Draw is a number below [Draws], which Envoy draws at random once for each request. It is never negated.
	Draw
)

// Draws is how many numbers a [Draw] is among.
const Draws = 1_000_000

// Test is how a subject is compared with a value.
type Test uint8

// The tests.
const (
	Is Test = iota
	// StartsWith is for paths, and ignores their segments.
	StartsWith
	// Under is for paths: the value, or anything below it.
	Under
	// EndsWith is for hosts, with a value that starts with a dot.
	EndsWith
	// Matches takes a Go regular expression, which may match anywhere.
	Matches
	// Exists is for headers and query parameters.
	Exists
	// Within is for the client's IP.
	Within
	// MatchesWhole has a [Condition.Pattern] for its value. Only [Match.Possibly] and [Match.Surely] make it.
	MatchesWhole
)

// Condition is one test. The functions below make those that there are.
type Condition struct {
	Subject Subject
	// Key names a header or a query parameter.
	Key    string
	Test   Test
	Value  string
	Ranges []netip.Prefix
	// IgnoreCase is for paths.
	IgnoreCase bool
	Not        bool
}

// HostIs holds for one name or IP.
func HostIs(host string) Condition {
	return Condition{Subject: Host, Value: strings.TrimSuffix(strings.ToLower(host), ".")}
}

// HostUnder holds for every name below a domain, at any depth, and not for the domain itself.
func HostUnder(domain string) Condition {
	return Condition{Subject: Host, Test: EndsWith, Value: "." + HostIs(domain).Value}
}

// HostMatches holds where a Go regular expression matches the host.
func HostMatches(regex string) Condition {
	return Condition{Subject: Host, Test: Matches, Value: regex}
}

// PathIs holds for one path. It percent-encodes what a client would, as do PathStartsWith and PathUnder.
func PathIs(path string) Condition { return Condition{Subject: Path, Value: EscapePath(path)} }

// PathStartsWith holds for any path with a prefix: for /apiary too, given /api.
func PathStartsWith(prefix string) Condition {
	return Condition{Subject: Path, Test: StartsWith, Value: EscapePath(prefix)}
}

// PathUnder holds for a path and those below it: /api and /api/x, given /api.
func PathUnder(prefix string) Condition {
	prefix = strings.TrimRight(prefix, "/")
	if prefix == "" {
		return PathStartsWith("/")
	}
	return Condition{Subject: Path, Test: Under, Value: EscapePath(prefix)}
}

// PathMatches holds where a Go regular expression matches the path as it is on the wire.
func PathMatches(regex string) Condition {
	return Condition{Subject: Path, Test: Matches, Value: regex}
}

// MethodIs holds for one method, which may be given in any case.
func MethodIs(method string) Condition {
	return Condition{Subject: Method, Value: strings.ToUpper(method)}
}

// HeaderIs holds if a header has a value, or one of its repeats does. Envoy 1.37 sees repeats as one, joined by commas.
func HeaderIs(name, value string) Condition { return header(name, Is, value) }

// HeaderMatches holds where a Go regular expression matches a header, and never if that is absent.
func HeaderMatches(name, regex string) Condition { return header(name, Matches, regex) }

// HeaderExists holds if a header is there, even with an empty value.
func HeaderExists(name string) Condition { return header(name, Exists, "") }

func header(name string, test Test, value string) Condition {
	return Condition{Subject: Header, Key: strings.ToLower(name), Test: test, Value: value}
}

// QueryIs holds if a query parameter has a value, once decoded. An empty one also holds for the bare name.
func QueryIs(name, value string) Condition {
	return Condition{Subject: Query, Key: name, Value: value}
}

// QueryMatches holds where a Go regular expression matches a parameter's value as it is on the wire.
func QueryMatches(name, regex string) Condition {
	return Condition{Subject: Query, Key: name, Test: Matches, Value: regex}
}

// QueryExists holds if a query parameter is there, whatever its value.
func QueryExists(name string) Condition { return Condition{Subject: Query, Key: name, Test: Exists} }

// ClientWithin holds for the clients in some ranges, which are as [ParseRanges] returns them.
func ClientWithin(ranges ...netip.Prefix) Condition {
	return Condition{Subject: ClientIP, Test: Within, Ranges: ranges}
}

// ALPNOffers holds if the client offers a protocol, such as h2.
func ALPNOffers(protocol string) Condition { return Condition{Subject: ALPN, Value: protocol} }

// DrawBelow holds for the requests whose draw is less than a number.
func DrawBelow(limit uint32) Condition {
	return Condition{Subject: Draw, Value: strconv.FormatUint(uint64(limit), 10)}
}

// DrawLimit returns the number of a condition that [DrawBelow] has made.
func (c Condition) DrawLimit() uint32 {
	limit, _ := strconv.ParseUint(c.Value, 10, 32)
	return uint32(limit)
}

// Negated is the opposite condition.
func (c Condition) Negated() Condition {
	c.Not = !c.Not
	return c
}

// Or returns the rule that holds if either does.
func (r Rule) Or(other Rule) (Rule, error) {
	if len(r)+len(other) > MaxMatches {
		return nil, errTooManyMatches
	}
	return slices.Concat(r, other), nil
}

// And returns the rule that holds if both do.
func (r Rule) And(other Rule) (Rule, error) {
	if len(r)*len(other) > MaxMatches {
		return nil, errTooManyMatches
	}
	var product Rule
	for _, a := range r {
		for _, b := range other {
			if len(a)+len(b) > MaxConditions {
				return nil, errTooManyConditions
			}
			product = append(product, slices.Concat(a, b))
		}
	}
	return product, nil
}

// Not returns the rule that holds if this one does not.
func (r Rule) Not() (opposite Rule, err error) {
	opposite = Always()
	for _, match := range r {
		var escapes Rule
		for _, condition := range match {
			escapes = append(escapes, Match{condition.Negated()})
		}
		opposite, err = opposite.And(escapes)
		if err != nil {
			return nil, err
		}
	}
	return opposite, nil
}

var (
	errTooManyMatches    = fmt.Errorf("the rule has more than %d alternatives once it is multiplied out", MaxMatches)
	errTooManyConditions = fmt.Errorf("the rule joins more than %d conditions with \"and\"", MaxConditions)
)

// EscapePath percent-encodes the bytes that cannot stand in a path. It leaves a % alone if that
// begins an escape.
func EscapePath(path string) string {
	var escaped strings.Builder
	for i := range len(path) {
		b := path[i]
		isEscape := b == '%' && i+2 < len(path) && strings.Trim(path[i+1:i+3], "0123456789abcdefABCDEF") == ""
		if isEscape || isUnreserved(b) || strings.IndexByte("/!$&'()*+,;=:@[]", b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}

func isUnreserved(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-._~", b) >= 0
}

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
	return strings.Join(append([]string{cmp.Or(host, "*") + cmp.Or(path, "/")}, lists.SortedSet(others)...), " and ")
}

// HoldsAlways reports whether a condition only asks for a path that starts with a slash.
func (c Condition) HoldsAlways() bool {
	return c.IsLiteralPath() && c.Test == StartsWith && c.Value == "/"
}

var (
	subjectWords = []string{"host", "path", "method", "header", "query parameter", "client", "ALPN", "handshake"}
	testWords    = []string{"is", "starts with", "is under", "ends with", "matches", "exists", "is within", "is spelt like"}
)

// String describes a condition for people.
func (c Condition) String() string {
	if c.Subject == Draw {
		return fmt.Sprintf("a random draw is in the lowest %g%%", float64(c.DrawLimit())*100/Draws)
	}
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
