package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
)

var httpGrammar = grammar{
	v3: {
		"Host":         anyOf(1, hostOrWildcard),
		"HostRegexp":   anyOf(1, plain(routing.HostMatches)),
		"Path":         anyOf(1, plain(routing.PathIs)),
		"PathPrefix":   anyOf(1, plain(routing.PathStartsWith)),
		"PathRegexp":   anyOf(1, plain(routing.PathMatches)),
		"Method":       anyOf(1, plain(routing.MethodIs)),
		"Header":       pairs(2, routing.HeaderIs),
		"HeaderRegexp": pairs(2, routing.HeaderMatches),
		"Query":        query(routing.QueryIs),
		"QueryRegexp":  query(routing.QueryMatches),
		"ClientIP":     {1, clientIP},
	},
	v2: {
		"Host":          anyOf(0, host),
		"HostHeader":    anyOf(0, host),
		"HostRegexp":    anyOf(0, hostTemplate),
		"Path":          anyOf(0, pathTemplate(routing.PathIs)),
		"PathPrefix":    anyOf(0, pathTemplate(routing.PathStartsWith)),
		"Method":        anyOf(0, plain(routing.MethodIs)),
		"Headers":       pairs(0, routing.HeaderIs),
		"HeadersRegexp": pairs(0, routing.HeaderMatches),
		"Query":         {0, queryTemplates},
		"ClientIP":      {0, clientIP},
	},
}

var tcpGrammar = grammar{
	v3: {
		"HostSNI":       anyOf(1, hostOrWildcard),
		"HostSNIRegexp": anyOf(1, plain(routing.HostMatches)),
		"ALPN":          anyOf(1, plain(routing.ALPNOffers)),
		"ClientIP":      {1, clientIP},
	},
	v2: {
		"HostSNI":       anyOf(0, hostOrWildcard),
		"HostSNIRegexp": anyOf(0, hostTemplate),
		"ALPN":          anyOf(0, plain(routing.ALPNOffers)),
		"ClientIP":      {0, clientIP},
	},
}

// argument turns one argument of a call into a match.
type argument func(string) (routing.Match, error)

func plain(condition func(string) routing.Condition) argument {
	return func(arg string) (routing.Match, error) { return routing.Match{condition(arg)}, nil }
}

// anyOf returns a matcher that holds if any of its arguments does. Its error may wrap [errNeverHolds] beside a valid
// rule.
func anyOf(most int, build argument) matcher {
	return matcher{most, func(args []string) (rule routing.Rule, neverMatches error) {
		for _, arg := range args {
			switch match, err := build(arg); {
			case errors.Is(err, errNeverHolds):
				neverMatches = cmp.Or(neverMatches, err)
			case err != nil:
				return nil, err
			default:
				if rule, err = rule.Or(routing.Rule{match}); err != nil {
					return nil, err
				}
			}
		}
		return rule, neverMatches
	}}
}

var errUnpaired = errors.New("want a name and a value")

func pairs(most int, condition func(name, value string) routing.Condition) matcher {
	return matcher{most, func(args []string) (routing.Rule, error) {
		if len(args)%2 != 0 {
			return nil, errUnpaired
		}
		var all routing.Match
		for pair := range slices.Chunk(args, 2) {
			all = append(all, condition(pair[0], pair[1]))
		}
		return routing.Rule{all}, nil
	}}
}

func query(condition func(name, value string) routing.Condition) matcher {
	return matcher{2, func(args []string) (routing.Rule, error) {
		if len(args) == 1 {
			return routing.When(routing.QueryIs(args[0], "")), nil
		}
		return routing.When(condition(args[0], args[1])), nil
	}}
}

func clientIP(args []string) (routing.Rule, error) {
	ranges, err := routing.ParseRanges(args...)
	return routing.When(routing.ClientWithin(ranges...)), err
}

func host(name string) (routing.Match, error) {
	condition := routing.HostIs(name)
	if err := routing.ValidateHost(condition.Value); err != nil {
		return nil, fmt.Errorf("%w; %w", err, errNeverHolds)
	}
	return routing.Match{condition}, nil
}

func hostOrWildcard(name string) (routing.Match, error) {
	if name == "*" {
		return routing.Match{}, nil
	}
	domain, isWildcard := strings.CutPrefix(name, "*.")
	match, err := host(domain)
	if err != nil || !isWildcard {
		return match, err
	}
	// The first condition keeps the route out of the tables of other domains.
	return routing.Match{routing.HostUnder(domain), routing.HostMatches(`^[^.]+\.` + regexp.QuoteMeta(match[0].Value) + `$`)}, nil
}

func hostTemplate(template string) (routing.Match, error) {
	if !strings.Contains(template, "{") {
		return host(template)
	}
	condition, err := traefikv1.Templated(routing.HostIs(template), template)
	return routing.Match{condition}, err
}

func pathTemplate(literal func(string) routing.Condition) argument {
	return func(template string) (routing.Match, error) {
		if template[0] != '/' {
			return routing.Match{literal(template)}, nil
		}
		condition, err := traefikv1.Templated(literal(template), template)
		return routing.Match{condition}, err
	}
}

// queryTemplates reads the Query matcher of Traefik 2, which takes "name=value", or a name and a value apart.
func queryTemplates(args []string) (routing.Rule, error) {
	var words []string
	for _, arg := range args {
		words = append(words, strings.SplitN(arg, "=", 2)...)
	}
	if len(words)%2 != 0 {
		return nil, errUnpaired
	}
	var all routing.Match
	for pair := range slices.Chunk(words, 2) {
		condition, err := traefikv1.QueryCondition(pair[0], pair[1])
		if err != nil {
			return nil, err
		}
		all = append(all, condition)
	}
	return routing.Rule{all}, nil
}
