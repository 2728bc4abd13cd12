package traefik

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The limits on the text of a rule or a constraint.
const (
	maxRuleLength = 16384
	maxNesting    = 32
)

// expression is a call, or several operands joined by one operator. A "!" is moved down to the
// calls as it is read, since negating a rule that is already multiplied out multiplies it again.
type expression struct {
	operands []expression
	all      bool

	name string
	args []string
	not  bool
}

func (e expression) anyCall(holds func(expression) bool) bool {
	if e.operands == nil {
		return holds(e)
	}
	return slices.ContainsFunc(e.operands, func(operand expression) bool { return operand.anyCall(holds) })
}

func parseExpression(text string) (expression, error) {
	if len(text) > maxRuleLength {
		return expression{}, fmt.Errorf("it is longer than %d bytes", maxRuleLength)
	}
	s := &scanner{text: text}
	e := s.joined("||", false)
	s.skipSpace()
	if s.at < len(text) {
		s.want("&& or ||")
	}
	return e, s.err
}

// scanner is a recursive-descent parser of expressions. It reads nothing more once it has an error.
type scanner struct {
	text      string
	at, depth int
	err       error
}

func (s *scanner) skipSpace() {
	s.at = len(s.text) - len(strings.TrimLeft(s.text[s.at:], " \t\r\n"))
}

func (s *scanner) take(token string) bool {
	s.skipSpace()
	if s.err != nil || !strings.HasPrefix(s.text[s.at:], token) {
		return false
	}
	s.at += len(token)
	return true
}

func (s *scanner) want(what string) {
	if s.err == nil {
		s.err = fmt.Errorf("want %s at byte %d", what, s.at+1)
	}
}

func (s *scanner) expect(token string) {
	if !s.take(token) {
		s.want(strconv.Quote(token))
	}
}

// joined reads operands joined by || or by &&, which binds tighter. With not, it reads their negation.
func (s *scanner) joined(operator string, not bool) expression {
	e := expression{all: (operator == "&&") != not}
	for more := true; more; more = s.take(operator) {
		if operator == "||" {
			e.operands = append(e.operands, s.joined("&&", not))
		} else {
			e.operands = append(e.operands, s.operand(not))
		}
	}
	if len(e.operands) == 1 {
		return e.operands[0]
	}
	return e
}

func (s *scanner) operand(not bool) expression {
	for s.take("!") {
		not = !not
	}
	if !s.take("(") {
		return s.call(not)
	}
	s.depth++
	if s.depth > maxNesting {
		s.err = fmt.Errorf("it has more than %d levels of parentheses", maxNesting)
	}
	e := s.joined("||", not)
	s.depth--
	s.expect(")")
	return e
}

func (s *scanner) call(not bool) expression {
	rest := s.text[s.at:]
	e := expression{name: rest[:len(rest)-len(strings.TrimLeftFunc(rest, unicode.IsLetter))], not: not}
	s.at += len(e.name)
	if e.name == "" {
		s.want("a matcher")
	}
	s.expect("(")
	for s.err == nil && !s.take(")") {
		e.args = append(e.args, s.quoted())
		if !s.take(",") {
			s.expect(")")
			break
		}
	}
	return e
}

func (s *scanner) quoted() string {
	quoted, err := strconv.QuotedPrefix(s.text[s.at:])
	if err != nil || quoted[0] == '\'' {
		s.want("a string in backticks or double quotes")
		return ""
	}
	s.at += len(quoted)
	text, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it.
	return text
}
