package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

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
