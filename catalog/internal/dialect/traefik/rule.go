package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

// syntax is a generation of matchers. The zero value tells them apart by their forms.
type syntax string

const (
	v2 syntax = "v2"
	v3 syntax = "v3"
)

func parseSyntax(text string) (syntax, error) {
	if s := syntax(strings.ToLower(text)); s == "" || s == v2 || s == v3 {
		return s, nil
	}
	return "", fmt.Errorf("%.40q is neither v2 nor v3", text)
}

// matcher turns the arguments of a call into a rule.
type matcher struct {
	// most is the most arguments that it takes, and 0 for any number.
	most  int
	build func(args []string) (routing.Rule, error)
}

// grammar is the matchers of one kind of router.
type grammar map[syntax]map[string]matcher

func (g grammar) find(s syntax, name string) (matcher, error) {
	for known, m := range g[s] {
		if strings.EqualFold(known, name) {
			return m, nil
		}
	}
	names := slices.Sorted(maps.Keys(g[s]))
	if closest := suggest.Closest(name, names); closest != "" {
		return matcher{}, fmt.Errorf("syntax %s has no matcher %.40s, but has %s", s, name, closest)
	}
	return matcher{}, fmt.Errorf("syntax %s has no matcher %.40s, only %s", s, name, strings.Join(names, ", "))
}

// placeholder is the start of {name} or {name:regex}, and not that of \p{Greek} or of a count.
var placeholder = regexp.MustCompile(`(?:^|^[^\\]|[^\\][^\\]|\\[^pPx])\{[A-Za-z_][\w-]*[:}]`)

// isV2 reports whether a call has a form that v3 refuses, or that could match nothing there.
func (g grammar) isV2(call expression) bool {
	if _, err := g.find(v2, call.name); err != nil || len(call.args) == 0 {
		return false
	}
	m, err := g.find(v3, call.name)
	return err != nil || len(call.args) > m.most ||
		strings.EqualFold(call.name, "Query") && strings.Contains(call.args[0], "=") ||
		!strings.EqualFold(call.name, "Query") && placeholder.MatchString(call.args[0])
}

// errNeverHolds marks a call that Traefik takes and that matches nothing. The rest of the rule stands.
var errNeverHolds = errors.New("that matcher never holds")

// parsedRule is a rule, and what its text implies.
type parsedRule struct {
	routing.Rule
	// priority is the default one.
	priority int64
	// neverMatches is the error of the first call that never holds.
	neverMatches error
}

func (g grammar) parse(text string, s syntax) (p parsedRule, err error) {
	e, err := parseExpression(text)
	if err != nil {
		return p, err
	}
	if s == "" {
		s = v3
		if e.anyCall(g.isV2) {
			s = v2
		}
	}
	p.priority = int64(len(text))
	if strings.EqualFold(e.name, "HostSNI") && slices.Equal(e.args, []string{"*"}) {
		p.priority = -1
	}
	p.Rule, err = g.expand(e, s, &p.neverMatches)
	return p, err
}

// expand multiplies an expression out into a rule. It stores the first call that never holds in neverMatches.
func (g grammar) expand(e expression, s syntax, neverMatches *error) (rule routing.Rule, err error) {
	if e.operands == nil {
		rule, err = g.call(e, s)
		if errors.Is(err, errNeverHolds) {
			*neverMatches = cmp.Or(*neverMatches, err)
		} else if err != nil {
			return nil, err
		}
		if e.not {
			return rule.Not()
		}
		return rule, nil
	}
	join := routing.Rule.Or
	if e.all {
		rule, join = routing.Always(), routing.Rule.And
	}
	for _, operand := range e.operands {
		next, err := g.expand(operand, s, neverMatches)
		if err != nil {
			return nil, err
		}
		if rule, err = join(rule, next); err != nil {
			return nil, err
		}
	}
	return rule, nil
}

func (g grammar) call(e expression, s syntax) (routing.Rule, error) {
	m, err := g.find(s, e.name)
	switch {
	case err != nil:
		return nil, err
	case len(e.args) == 0 || slices.Contains(e.args, ""):
		return nil, fmt.Errorf("%s lacks an argument, or has an empty one", e.name)
	case m.most > 0 && len(e.args) > m.most:
		return nil, fmt.Errorf("%s takes at most %d in syntax %s, and has %d arguments", e.name, m.most, s, len(e.args))
	}
	rule, err := m.build(e.args)
	if err != nil {
		err = fmt.Errorf("%s: %w", e.name, err)
	}
	return rule, err
}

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
	words := lists.FlatMap(args, func(arg string) []string { return strings.SplitN(arg, "=", 2) })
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
