package routing

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"strings"
)

// PathEdit is the sum of a route's rewrites, since Envoy makes only one. The zero value is none.
type PathEdit struct {
	// Cut is taken off the start of the path, and Prefix is put there.
	Cut, Prefix string
	// Whole makes Prefix the whole path. If that is empty, it is sent as "/".
	Whole bool
	// Rewrite, if it has an expression, is made in place of the above.
	Rewrite Rewrite
	// anchored says that the rewrite's substitution starts the new path.
	anchored bool
}

var (
	// cannotCombine answers the requests that need two rewrites which Envoy cannot make as one.
	cannotCombine = Answer{Status: http.StatusNotImplemented}
	// climbsOut answers a request such as /api../x, whose path would leave the service's own once /api is stripped.
	climbsOut = Answer{Status: http.StatusBadRequest}
)

const dotSegment = `\.\.?(?:/|$)`

// stripping is the expression for what a [StripRegex] takes off.
func stripping(regex string) string { return `^(?:` + regex + `)/?` }

// withSlash gives a path that is not empty its leading slash.
func withSlash(path string) string {
	if path == "" || path[0] == '/' {
		return path
	}
	return "/" + path
}

// strip returns the cases of taking a prefix off the edited path. The methods below do the same for the other rewrites.
func (e PathEdit) strip(prefix string) []branch {
	rest, withinOwn := strings.CutPrefix(e.Prefix, prefix)
	switch {
	case e.Rewrite.Regex != "":
		return []branch{{answer: cannotCombine}}
	case withinOwn && (rest != "" || e.Whole):
		e.Prefix = withSlash(rest)
		return []branch{{path: e}}
	case e.Whole || !strings.HasPrefix(prefix, e.Prefix):
		return nil
	}
	cut := e.Cut + prefix[len(e.Prefix):]
	if cut == "" || cut == "/" {
		return []branch{{}}
	}
	exact := branch{when: Match{PathIs(cut)}, path: PathEdit{Whole: true}}
	unslashed := branch{when: Match{PathStartsWith(cut)}, path: PathEdit{Cut: cut, Prefix: "/"}}
	if strings.HasSuffix(cut, "/") {
		return []branch{exact, unslashed}
	}
	return []branch{
		{when: Match{PathStartsWith(cut + "/")}, path: PathEdit{Cut: cut}},
		exact,
		{when: Match{PathStartsWith(cut + "."), PathMatches("^" + regexp.QuoteMeta(cut) + dotSegment)}, answer: climbsOut},
		unslashed,
	}
}

func (e PathEdit) stripRegex(regex string) []branch {
	climbing := e.replace(`^(?:`+regex+`)`+dotSegment, "")
	for i := range climbing {
		if climbing[i].answer.Status == 0 {
			climbing[i].answer = climbsOut
		}
	}
	return append(climbing, e.replace(stripping(regex), "/")...)
}

func (e PathEdit) addPrefix(prefix string) branch {
	switch {
	case e.Rewrite.Regex == "":
		e.Prefix = prefix + e.Prefix
	case e.anchored:
		e.Rewrite.Substitution = prefix + e.Rewrite.Substitution
	default:
		return branch{answer: cannotCombine}
	}
	return branch{path: e}
}

func (e PathEdit) replace(regex, replacement string) []branch {
	rewrite, err := newRewrite(regex, replacement)
	if err != nil {
		return []branch{{answer: cannotCombine}}
	}
	anchored := anchoredAtStart(regex)
	switch {
	case e.Whole:
		compiled := regexp.MustCompile(regex)
		if !compiled.MatchString(e.Prefix) {
			return nil
		}
		e.Prefix = withSlash(EscapePath(compiled.ReplaceAllString(e.Prefix, replacement)))
		return []branch{{path: e}}
	case e.Rewrite.Regex != "" || e.Prefix != "" || e.Cut != "" && !anchored:
		return []branch{{answer: cannotCombine}}
	case e.Cut != "":
		rewrite.Regex = "^" + regexp.QuoteMeta(e.Cut) + withStart(regex, "")
	}
	return []branch{{when: Match{PathMatches(rewrite.Regex)}, path: PathEdit{Rewrite: rewrite, anchored: anchored}}}
}

// AsRewrite returns the edit as one replacement by regular expression. It ignores case, as escapes in the cut may be in either.
func (e PathEdit) AsRewrite() Rewrite {
	switch {
	case e.Rewrite.Regex != "":
		return e.Rewrite
	case e.Whole:
		return Rewrite{Regex: "^.+", Substitution: cmp.Or(e.Prefix, "/")}
	}
	return Rewrite{Regex: "(?i)^" + regexp.QuoteMeta(e.Cut), Substitution: e.Prefix}
}

// Apply returns the path that Envoy makes of one that the edit's outcome is for.
func (e PathEdit) Apply(path string) string { return e.AsRewrite().Apply(path) }

var errHiddenPath = errors.New("the path is tested after a rewrite, in a way that Envoy cannot do in one step")

// Before returns the match that a request must meet for it to meet the given one after the edit. It reports whether any
// request can. With an error, the match lacks the conditions that cannot be said so.
func (e PathEdit) Before(after Match) (before Match, possible bool, err error) {
	for _, c := range after {
		if c.Subject != Path || e == (PathEdit{}) {
			before = append(before, c)
			continue
		}
		own, holds, ownErr := e.before(c)
		if !holds {
			return nil, false, nil
		}
		before, err = append(before, own...), cmp.Or(err, ownErr)
	}
	return before, true, err
}

// before is [PathEdit.Before] for one condition on the path.
func (e PathEdit) before(c Condition) (before Match, possible bool, err error) {
	if c.Not || c.Test == Under {
		return nil, true, errHiddenPath
	}
	if c.Test != Matches && !c.IgnoreCase && !e.Whole && e.Rewrite.Regex == "" {
		rest, follows := strings.CutPrefix(c.Value, e.Prefix)
		if !follows || e.Cut+rest == "" {
			return nil, c.Test == StartsWith && strings.HasPrefix(e.Prefix, c.Value), nil
		}
		c.Value = e.Cut + rest
		return Match{c}, strings.HasPrefix(c.Value, "/"), nil
	}
	regex := c.Value
	if c.Test != Matches {
		regex = regexp.QuoteMeta(c.Value)
	}
	if c.IgnoreCase {
		regex = "(?i:" + regex + ")"
	}
	switch c.Test {
	case Is:
		regex = "^" + regex + "$"
	case StartsWith:
		regex = "^" + regex
	}
	if e.Whole {
		e.Prefix = cmp.Or(e.Prefix, "/")
	}
	// A replacement is made just where its expression matches.
	switch branches := e.replace(regex, ""); {
	case len(branches) == 0:
		return nil, false, nil
	case branches[0].answer.Status != 0:
		return nil, true, errHiddenPath
	default:
		return branches[0].when, true, nil
	}
}
