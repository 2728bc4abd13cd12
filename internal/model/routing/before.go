package routing

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
)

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
