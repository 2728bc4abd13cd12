package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

const maxRuleLength = 8192

// rule is a parsed frontend rule.
type rule struct {
	when routing.Rule
	// Traefik makes the rewrites in this order, and keeps the last of each kind.
	stripRegex, strip, addPrefix, replaceRegex, replace routing.Step
	// remarks are about the parts that are not fully honoured.
	remarks []remark
}

type remark struct {
	cause error
	fix   string
}

func (r *rule) rewrites() []routing.Step {
	steps := []routing.Step{r.stripRegex, r.strip, r.addPrefix, r.replaceRegex, r.replace}
	return slices.DeleteFunc(steps, func(step routing.Step) bool { return step == nil })
}

func parseRule(text string) (*rule, error) {
	if len(text) > maxRuleLength {
		return nil, fmt.Errorf("the rule is longer than %d bytes", maxRuleLength)
	}
	parts := SplitList(text, ";")
	if len(parts) == 0 {
		return nil, errors.New("the rule is empty")
	}
	r := &rule{when: routing.Always()}
	for _, part := range parts {
		name, list, _ := strings.Cut(part, ":")
		name = strings.TrimSpace(name)
		when, err := r.parsePart(name, SplitList(list, ","))
		if err == nil {
			r.when, err = r.when.And(when)
		}
		// Each part is validated before it is multiplied, so that the work stays small.
		if err == nil {
			err = cmp.Or(when.Validate(), routing.ValidateSteps(r.rewrites()...))
		}
		if err != nil {
			return nil, fmt.Errorf("%.40q: %w", name, err)
		}
	}
	return r, nil
}

func (r *rule) parsePart(name string, args []string) (routing.Rule, error) {
	if len(args) == 0 {
		return nil, errors.New("want NAME:ARGUMENT, with commas between further arguments")
	}
	last := args[len(args)-1]
	switch name {
	case "Host":
		return r.hosts(args)
	case "HostRegexp":
		return anyOf(args, hostTemplate)
	case "Path":
		return anyOf(args, wholePath)
	case "PathPrefix":
		return anyOf(args, pathPrefix)
	case "PathStrip", "PathStripRegex":
		return r.stripping(name, args, wholePath)
	case "PathPrefixStrip", "PathPrefixStripRegex":
		return r.stripping(name, args, pathPrefix)
	case "Method":
		return anyOf(args, func(method string) (routing.Condition, error) { return routing.MethodIs(method), nil })
	case "Headers":
		return headerPairs(args, routing.HeaderIs)
	case "HeadersRegexp":
		return headerPairs(args, routing.HeaderMatches)
	case "Query":
		return queries(args)
	case "AddPrefix":
		r.addPrefix = routing.AddPrefix{Prefix: last}
	case "ReplacePath":
		r.replace = routing.ReplacePath{Path: last, KeepIn: "X-Replaced-Path"}
	case "ReplacePathRegex":
		words := strings.Fields(last)
		if len(words) != 2 || len(args) > 1 {
			return nil, errors.New("want a regular expression with no comma, a space, and a replacement")
		}
		r.replaceRegex = routing.ReplaceRegex{Regex: words[0], Replacement: words[1], KeepIn: "X-Replaced-Path"}
	default:
		return nil, errors.New("a rule of Traefik 1 has no such part")
	}
	return routing.Always(), nil
}

func anyOf(args []string, parse func(string) (routing.Condition, error)) (when routing.Rule, err error) {
	for _, arg := range args {
		condition, err := parse(arg)
		if err != nil {
			return nil, err
		}
		when = append(when, routing.Match{condition})
	}
	return when, nil
}

// hosts reads the arguments of Host. One that can never match leaves the others working, as in Traefik.
func (r *rule) hosts(args []string) (when routing.Rule, err error) {
	for _, arg := range args {
		condition := routing.HostIs(arg)
		if invalid := routing.ValidateHost(condition.Value); invalid != nil {
			err = cmp.Or(err, invalid)
		} else {
			when = append(when, routing.Match{condition})
		}
	}
	if len(when) == 0 {
		return nil, err
	}
	if err != nil {
		r.remarks = append(r.remarks, remark{err, "correct it, or use HostRegexp for a pattern; the other hosts are served"})
	}
	return when, nil
}

func hostTemplate(text string) (routing.Condition, error) {
	return Templated(routing.HostIs(text), strings.TrimSuffix(text, "."))
}

func wholePath(text string) (routing.Condition, error) { return Templated(routing.PathIs(text), text) }

func pathPrefix(text string) (routing.Condition, error) {
	return Templated(routing.PathStartsWith(text), text)
}

func (r *rule) stripping(name string, args []string, match func(string) (routing.Condition, error)) (routing.Rule, error) {
	slices.SortStableFunc(args, func(a, b string) int { return len(b) - len(a) })
	if !slices.ContainsFunc(args, isTemplate) {
		r.strip = routing.StripPrefix{Prefixes: args, KeepIn: "X-Forwarded-Prefix"}
		return anyOf(args, match)
	}
	if !strings.HasSuffix(name, "Regex") {
		return nil, fmt.Errorf("a template needs %sRegex", name)
	}
	var strip routing.StripRegex
	for _, arg := range args {
		regex, err := templateRegex(arg, routing.Path)
		if err != nil {
			return nil, err
		}
		strip.Regexes = append(strip.Regexes, regex)
	}
	r.stripRegex = strip
	r.remarks = append(r.remarks, remark{
		fmt.Errorf("%s strips the path, but does not set X-Forwarded-Prefix", name),
		"if the service reads that header, list the prefixes without templates",
	})
	return anyOf(args, match)
}

func headerPairs(args []string, test func(name, value string) routing.Condition) (routing.Rule, error) {
	if len(args)%2 != 0 {
		return nil, errors.New("want a name and a value, with a comma between them")
	}
	var match routing.Match
	for pair := range slices.Chunk(args, 2) {
		match = append(match, test(pair[0], pair[1]))
	}
	return routing.Rule{match}, nil
}

func queries(args []string) (routing.Rule, error) {
	var match routing.Match
	for _, arg := range args {
		name, value, found := strings.Cut(arg, "=")
		if !found {
			return nil, errors.New("want NAME=VALUE")
		}
		condition, err := QueryCondition(name, value)
		if err != nil {
			return nil, err
		}
		match = append(match, condition)
	}
	return routing.Rule{match}, nil
}

// QueryCondition tests a query parameter as Traefik 1 and 2 do: an empty value asks only that it is there.
func QueryCondition(name, value string) (routing.Condition, error) {
	if value == "" {
		return routing.QueryExists(name), nil
	}
	return Templated(routing.QueryIs(name, value), value)
}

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
