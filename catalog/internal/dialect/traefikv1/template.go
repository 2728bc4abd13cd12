package traefikv1

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

var errBraces = errors.New("its braces do not pair up")

func isTemplate(text string) bool { return strings.Contains(text, "{") }

// Templated returns literal, which is a condition on a text as it is, unless the text is a template. It then returns
// the condition that tests the same thing with the template's regular expression.
func Templated(literal routing.Condition, text string) (routing.Condition, error) {
	if !isTemplate(text) {
		return literal, nil
	}
	regex, err := templateRegex(text, literal.Subject)
	if literal.Test == routing.Is {
		regex += "$"
	}
	return routing.Condition{Subject: literal.Subject, Key: literal.Key, Test: routing.Matches, Value: "^" + regex}, err
}

// templateRegex turns text with {name} and {name:regex} in it into a valid Go expression, which has
// no anchors of its own. A bare {name} is one label of a host, one segment of a path, or else anything.
func templateRegex(template string, of routing.Subject) (string, error) {
	regex, err := expandVariables(template, of)
	if err != nil {
		return "", fmt.Errorf("template %.80q: %w", template, err)
	}
	return regex, nil
}

func expandVariables(template string, of routing.Subject) (string, error) {
	if len(template) > routing.MaxRegexLength {
		return "", fmt.Errorf("it is longer than %d bytes", routing.MaxRegexLength)
	}
	var regex strings.Builder
	for template != "" {
		literal, rest, hasVariable := strings.Cut(template, "{")
		if strings.Contains(literal, "}") {
			return "", errBraces
		}
		if of == routing.Path {
			literal = routing.EscapePath(literal)
		}
		regex.WriteString(regexp.QuoteMeta(literal))
		if !hasVariable {
			break
		}
		end := closingBrace(rest)
		if end < 0 {
			return "", errBraces
		}
		pattern, err := variableRegex(rest[:end], of)
		if err != nil {
			return "", err
		}
		regex.WriteString(pattern)
		template = rest[end+1:]
	}
	return regex.String(), routing.ValidateRegex(regex.String())
}

func closingBrace(text string) int {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			depth--
			if depth < 0 {
				return i
			}
		}
	}
	return -1
}

func variableRegex(variable string, of routing.Subject) (string, error) {
	name, pattern, hasPattern := strings.Cut(variable, ":")
	switch {
	case name == "" || hasPattern && pattern == "":
		return "", errors.New("want {name} or {name:regex}")
	case hasPattern:
		// Checked alone, so that it cannot close the group around it.
		return "(?:" + pattern + ")", routing.ValidateRegex(pattern)
	case of == routing.Host:
		return `[^.]+`, nil
	case of == routing.Path:
		return `[^/]+`, nil
	default:
		return `.*`, nil
	}
}
