package routing

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// maxOutcomes limits the cases that a route's rewrites and redirects divide one match into.
const maxOutcomes = 64

// Outcome is what becomes of some of a match's requests. It has no conditional step left, so it is
// one route to Envoy.
type Outcome struct {
	// When includes the match's own conditions. Of a match's outcomes, the first that holds counts.
	When Match
	// Steps are those taken, without the ones that the other fields stand for.
	Steps []Step
	Path  PathEdit
	// Answer has a status if the request is not forwarded.
	Answer Answer
}

// Answer is a response that the gateway makes itself.
type Answer struct {
	Status   uint16
	Location Template
	// Scheme, with Port unless that is 0, makes the location out of the request's own URL.
	Scheme string
	Port   uint16
	// Fixed marks the answer of a [Respond] step, which alone may have a Body.
	Fixed bool
	Body  string
	// Thumbprint, that of an ACME account, makes the body the answer to an HTTP-01 challenge.
	Thumbprint string
}

// ErrPartlyServed comes with outcomes of which some answer 501.
var ErrPartlyServed = errors.New("it rewrites the path twice, once by a regular expression, in a way that Envoy cannot do in one step")

// Unfold divides a match into the cases that valid, flattened steps treat differently.
func Unfold(match Match, steps []Step) ([]Outcome, error) {
	u := &unfolding{given: len(match)}
	u.take(Outcome{When: match}, steps)
	switch {
	case len(u.outcomes) > maxOutcomes:
		return nil, fmt.Errorf("its rewrites and redirects make more than %d cases", maxOutcomes)
	case slices.ContainsFunc(u.outcomes, func(o Outcome) bool { return o.Answer.Status == http.StatusNotImplemented && !o.Answer.Fixed }):
		return u.outcomes, ErrPartlyServed
	}
	return u.outcomes, nil
}

// unfolding is the state of one call of [Unfold].
type unfolding struct {
	// given counts the match's own conditions, which every outcome starts with.
	given    int
	outcomes []Outcome
}

// branch is a case that a step treats apart. One with no condition is all that is left.
type branch struct {
	when   Match
	path   PathEdit
	answer Answer
	// step is taken on the way, if there is one.
	step Step
	// appends makes a header that the step sets follow the value that an earlier step has set.
	appends bool
}

// take adds the outcomes that the remaining steps make of one that is under way.
func (u *unfolding) take(o Outcome, steps []Step) {
	if len(u.outcomes) > maxOutcomes || u.shadows(o.When) {
		return
	}
	if len(steps) == 0 || o.Answer.Status != 0 {
		u.outcomes = append(u.outcomes, o)
		return
	}
	branches, divides := branchesOf(steps[0], o.Path)
	if !divides {
		o = o.with(steps[0])
	}
	for _, b := range branches {
		next, certain, possible := o.enter(b)
		if possible {
			u.take(next, steps[1:])
		}
		if certain {
			return
		}
	}
	u.take(o, steps[1:])
}

// shadows reports whether the outcomes so far leave no request for a match.
func (u *unfolding) shadows(match Match) bool {
	return slices.ContainsFunc(match, func(known Condition) bool {
		return known.IsLiteralPath() && lists.Every(known.forms(), func(form Condition) bool {
			return slices.ContainsFunc(u.outcomes, func(earlier Outcome) bool {
				return lists.Every(earlier.When[u.given:], func(c Condition) bool { return c.IsLiteralPath() && c.Covers(form) })
			})
		})
	})
}

// forms returns the alternatives that say a literal path condition with no Under.
func (c Condition) forms() []Condition {
	if c.Test != Under {
		return []Condition{c}
	}
	exact, below := c, c
	exact.Test, below.Test, below.Value = Is, StartsWith, c.Value+"/"
	return []Condition{exact, below}
}

// enter returns the outcome of taking a branch, and reports whether all of this one's requests take it, and whether any can.
func (o Outcome) enter(b branch) (next Outcome, certain, possible bool) {
	next, certain = o, true
	for _, condition := range b.when {
		switch always, never := o.When.decides(condition); {
		case never:
			return o, false, false
		case !always:
			next.When, certain = append(slices.Clip(next.When), condition), false
		}
	}
	next.Path, next.Answer = b.path, b.answer
	if header, isHeader := b.step.(SetHeader); isHeader && b.appends {
		if slices.ContainsFunc(o.Steps, func(earlier Step) bool { return setsHeader(earlier, header.Name) }) {
			b.step = AddHeader(header)
		}
	}
	if b.step != nil {
		next.Steps = append(slices.Clip(o.Steps), b.step)
	}
	return next, certain, true
}

// branchesOf returns the cases of a step that answers, rewrites the path or depends on the request. For any other it reports false.
func branchesOf(step Step, path PathEdit) (branches []branch, divides bool) {
	switch s := step.(type) {
	case Refuse:
		return []branch{{answer: Answer{Status: http.StatusForbidden}}}, true
	case AllowIPs:
		if s.Status != 0 && s.Depth == 0 && len(s.Excluded) == 0 {
			return s.branches(), true
		}
	case Vacant:
		return []branch{{answer: Answer{Status: http.StatusServiceUnavailable}}}, true
	case Respond:
		return []branch{{answer: Answer{Status: s.Status, Fixed: true, Body: s.Body}}}, true
	case Redirect:
		return byMethod(nil, Answer{Location: s.Location}, s.Status), true
	case RedirectScheme:
		return s.branches(), true
	case Retry:
		if s.IdempotentOnly {
			return s.branches(path), true
		}
		for _, method := range s.Methods {
			branches = append(branches, branch{when: Match{MethodIs(method)}, path: path, step: s})
		}
		return branches, len(branches) > 0
	case CORS:
		if s.ForGRPCWeb {
			return grpcWebBranches(s, path), true
		}
	case StripPrefix:
		for _, prefix := range s.Prefixes {
			branches = append(branches, settingHeader(path.strip(EscapePath(prefix)), s.KeepIn, Text(prefix))...)
		}
		for i := range branches {
			branches[i].appends = true
		}
		return branches, true
	case StripRegex:
		for _, regex := range s.Regexes {
			branches = append(branches, keepingPrefix(path.stripRegex(regex), s.KeepIn, path.Cut, regex)...)
		}
		return branches, true
	case AddPrefix:
		return []branch{path.addPrefix(EscapePath(s.Prefix))}, true
	case ReplacePath:
		replaced := []branch{{path: PathEdit{Whole: true, Prefix: EscapePath(s.Path)}}}
		return settingHeader(replaced, s.KeepIn, Template{{Fact: RequestPath}}), true
	case ReplaceRegex:
		return settingHeader(path.replace(s.Regex, s.Replacement), s.KeepIn, Template{{Fact: RequestPath}}), true
	}
	return nil, false
}

// settingHeader has each branch set a request header, if one is named.
func settingHeader(branches []branch, header string, value Template) []branch {
	if header == "" {
		return branches
	}
	for i := range branches {
		branches[i].step = SetHeader{Name: header, Value: value}
	}
	return branches
}

// keepingPrefix has the branches that strip by an expression put the prefix in a header, if one is named. Cut is what
// earlier steps have stripped.
func keepingPrefix(branches []branch, header, cut, regex string) []branch {
	for i, b := range branches {
		if header == "" || b.answer.Status != 0 || b.path.Rewrite.Regex == "" {
			continue
		}
		rewrite := Rewrite{Regex: "^(" + withStart(regex, "^") + ").*", Substitution: `\1`}
		if cut != "" {
			rewrite = Rewrite{Regex: "^(" + regexp.QuoteMeta(cut) + ")(" + withStart(regex, "") + ").*", Substitution: `\1,\2`}
		}
		branches[i].step = KeepPrefix{Header: header, Rewrite: rewrite}
	}
	return branches
}

// branches retries the statuses only for idempotent methods. Envoy's own test of the method would also keep the others
// from being retried after a failed connect.
func (s Retry) branches(path PathEdit) []branch {
	var notIdempotent Match
	for _, method := range []string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"} {
		notIdempotent = append(notIdempotent, MethodIs(method).Negated())
	}
	unseenOnly := s
	unseenOnly.Statuses = nil
	return []branch{{when: notIdempotent, path: path, step: unseenOnly}, {path: path, step: s}}
}

func (s RedirectScheme) branches() []branch {
	// Envoy sets this header itself, unless it trusts the proxy before it.
	other := slices.Clip(append(Match{HeaderIs("x-forwarded-proto", s.Scheme).Negated()}, lists.Map(s.Unless, Condition.Negated)...))
	if s.Host != "" {
		answer := Answer{Location: Template{{Text: s.Scheme + "://" + s.Host}, {Fact: RequestTarget}}}
		branches := byMethod(other, answer, s.Status)
		if s.ForceHost {
			elsewhere := HeaderMatches(":authority", "(?i)^"+regexp.QuoteMeta(s.Host)+"$").Negated()
			branches = append(branches, byMethod(Match{elsewhere}, answer, s.Status)...)
		}
		return branches
	}
	own := uint16(80)
	if s.Scheme == "https" {
		own = 443
	}
	if s.Port != 0 && s.Port != own {
		return byMethod(other, Answer{Scheme: s.Scheme, Port: s.Port}, s.Status)
	}
	// Envoy keeps the request's port unless it is given another.
	hasPort := HeaderMatches(":authority", `:\d+$`)
	return append(
		byMethod(append(other, hasPort), Answer{Scheme: s.Scheme, Port: own}, s.Status),
		byMethod(other, Answer{Scheme: s.Scheme}, s.Status)...)
}

// byMethod returns the branches of a redirect: two if GET has a status of its own.
func byMethod(when Match, answer Answer, status RedirectStatus) (branches []branch) {
	if status.Get != status.Other {
		answer.Status = status.Get
		branches = append(branches, branch{when: append(slices.Clip(when), MethodIs(http.MethodGet)), answer: answer})
	}
	answer.Status = status.Other
	return append(branches, branch{when: when, answer: answer})
}

// decides reports whether a match's literal paths imply that a condition always holds, or never does.
func (m Match) decides(c Condition) (always, never bool) {
	if !c.IsLiteralPath() {
		return false, false
	}
	for _, known := range m {
		if !known.IsLiteralPath() || known.IgnoreCase {
			continue
		}
		always = always || lists.Every(known.forms(), c.Covers)
		never = never || lists.Every(known.forms(), func(form Condition) bool { return !c.Covers(form) && !form.Covers(c) })
	}
	return always, never
}

// IsLiteralPath reports whether a condition asks for a path or a prefix as it is written.
func (c Condition) IsLiteralPath() bool {
	return c.Subject == Path && c.Test != Matches && c.Test != MatchesWhole && !c.Not
}

// HasEscapes reports whether a path can be written in several ways, as %c3 and %C3 are the same.
func (c Condition) HasEscapes() bool { return strings.Contains(c.Value, "%") }

// Covers reports whether a literal path condition holds for all that another holds for.
func (c Condition) Covers(other Condition) bool {
	switch {
	case other.IgnoreCase && !c.IgnoreCase:
		return false
	case c.Test == StartsWith:
		return strings.HasPrefix(other.Value, c.Value)
	case c.Test == Under:
		return strings.HasPrefix(other.Value, c.Value+"/") || other.Value == c.Value && other.Test != StartsWith
	default:
		return other.Test == Is && other.Value == c.Value
	}
}
