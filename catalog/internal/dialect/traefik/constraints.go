package traefik

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// constraint says whether an instance with these tags is for the fleet.
type constraint func(tags []string) bool

func parseConstraint(text string) (constraint, error) {
	e, err := parseExpression(text)
	if err != nil {
		return nil, err
	}
	return compileConstraint(e)
}

func compileConstraint(e expression) (constraint, error) {
	if e.operands == nil {
		matches, err := tagTest(e.name, e.args)
		return func(tags []string) bool { return slices.ContainsFunc(tags, matches) != e.not }, err
	}
	var operands []constraint
	for _, operand := range e.operands {
		compiled, err := compileConstraint(operand)
		if err != nil {
			return nil, err
		}
		operands = append(operands, compiled)
	}
	return func(tags []string) bool {
		// One false operand decides an &&, and one true operand decides an ||.
		decides := func(operand constraint) bool { return operand(tags) != e.all }
		return slices.ContainsFunc(operands, decides) != e.all
	}, nil
}

func tagTest(name string, args []string) (func(tag string) bool, error) {
	switch {
	case name == "Tag" && len(args) == 1:
		return func(tag string) bool { return tag == args[0] }, nil
	case name == "TagRegex" && len(args) == 1:
		regex, err := regexp.Compile(args[0])
		return regex.MatchString, err
	case name == "Label" && len(args) == 2:
		return func(tag string) bool { return strings.EqualFold(tag, args[0]+"="+args[1]) }, nil
	case name == "LabelRegex" && len(args) == 2:
		regex, err := regexp.Compile(args[1])
		return func(tag string) bool {
			value, found := strings.CutPrefix(tag, args[0]+"=")
			return found && regex.MatchString(value)
		}, err
	}
	return nil, fmt.Errorf("%s with %d arguments is none of Tag(tag), TagRegex(regex), Label(key, value) and LabelRegex(key, regex)", name, len(args))
}
