package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// Changes are what the steps before another have done to a request. Envoy makes them only as it
// forwards the request, so a step that is to see them has to be told. The zero value is none.
type Changes struct {
	Path PathEdit
	// Host replaces the request's, unless it is empty.
	Host string
	// Headers replace the client's, by their names in lower case. An empty one is removed.
	Headers map[string]string
	// UserHeader is the header in which basic auth has named the user.
	UserHeader string
}

// KeepOrder adapts flattened steps that are meant to run as they are listed to Envoy's fixed order of filters. In the
// steps that it returns, each judges the request as those before it leave it. The error is for the first difference that
// is left, none of which gets a request past an access rule.
func KeepOrder(steps []Step) (kept []Step, difference error) {
	for i, step := range steps {
		switch s := step.(type) {
		case BasicAuth:
			s.AfterForwardAuth = len(StepsOf[ForwardAuth](steps[:i])) > 0
			step = s
		case ForwardAuth:
			s.SeesChanges = true
			step = s
		case RedirectRegex:
			s.SeesChanges = true
			step = s
		case RateLimit:
			step = s.after(steps[:i])
		}
		for _, earlier := range kept {
			difference = cmp.Or(difference, misordered(earlier, step))
		}
		kept = append(kept, step)
	}
	return kept, difference
}

// after returns a limit as it must be behind some steps, so that it counts by a header as they set it, and not as a
// client forged it.
func (s RateLimit) after(steps []Step) RateLimit {
	for _, step := range steps {
		if stage := StageOf(step); stage == AuthStage || stage == ForwardAuthStage {
			s.AfterAuth = true
		}
		if auth, isBasic := step.(BasicAuth); isBasic && s.PerHeader != "" && strings.EqualFold(s.PerHeader, auth.UserHeader) {
			s.PerUser = true
		}
	}
	// A header that the steps set has one value for all requests.
	changes := ChangesOf(steps)
	_, isSet := changes.Headers[strings.ToLower(s.PerHeader)]
	if s.PerUser || isSet || changes.Host != "" && strings.EqualFold(s.PerHeader, "host") {
		s.PerHeader = ""
	}
	return s
}

// CountAfterAuth adapts flattened steps that take Envoy's fixed order. A rate limit that counts by a header which
// authentication sets is moved after that, where no client can forge the header.
func CountAfterAuth(steps []Step) []Step {
	steps = slices.Clone(steps)
	for i, step := range steps {
		limit, isLimit := step.(RateLimit)
		if !isLimit || limit.PerHeader == "" {
			continue
		}
		setters := lists.Filter(steps, func(other Step) bool {
			source, isSource := other.(headerSource)
			auth, _ := other.(BasicAuth)
			return isSource && source.replaces(limit.PerHeader) || strings.EqualFold(auth.UserHeader, limit.PerHeader)
		})
		steps[i] = limit.after(setters)
	}
	return steps
}

// ChangesOf sums up what steps do to a request's host and headers.
func ChangesOf(steps []Step) Changes {
	c := Changes{Headers: map[string]string{}}
	for _, step := range steps {
		switch s := step.(type) {
		case RewriteHost:
			c.Host = s.Host
		case SetHeader:
			if !s.OnResponse {
				c.Headers[strings.ToLower(s.Name)] = s.Value.fixedText()
			}
		case BasicAuth:
			c.UserHeader = strings.ToLower(s.UserHeader)
			if s.RemoveHeader {
				c.Headers["authorization"] = ""
			}
			delete(c.Headers, c.UserHeader)
		case headerSource:
			maps.DeleteFunc(c.Headers, func(name, _ string) bool { return s.replaces(name) })
		}
	}
	return c
}

// fixedText returns the text of a template that has no facts, and otherwise "".
func (t Template) fixedText() string {
	if slices.ContainsFunc(t, func(fragment Fragment) bool { return fragment.Fact != 0 }) {
		return ""
	}
	return t.Fill(nil)
}

// with adds a step that treats all of the outcome's requests alike, and tells it of the changes if it is to see them.
func (o Outcome) with(step Step) Outcome {
	switch s := step.(type) {
	case RedirectRegex:
		if s.SeesChanges {
			s.Changes = Changes{Path: o.Path, Host: ChangesOf(o.Steps).Host}
			step = s
		}
	case ForwardAuth:
		if s.SeesChanges {
			s.Changes = ChangesOf(o.Steps)
			s.Changes.Path = o.Path
			o.Steps, step = withoutHeadersOf(s, o.Steps), s
		}
	case JWT:
		o.Steps = withoutHeadersOf(s, o.Steps)
	}
	o.Steps = append(slices.Clip(o.Steps), step)
	return o
}

// headerSource is a step that replaces request headers with values that only Envoy learns.
type headerSource interface{ replaces(header string) bool }

// withoutHeadersOf returns earlier steps less their changes to the headers that a later one replaces. Envoy would make
// those changes last, and so undo the later step.
func withoutHeadersOf(later headerSource, earlier []Step) (kept []Step) {
	for _, step := range earlier {
		switch s := step.(type) {
		case SetHeader:
			if !s.OnResponse && later.replaces(s.Name) {
				continue
			}
		case BasicAuth:
			s.RemoveHeader = s.RemoveHeader && !later.replaces("authorization")
			if later.replaces(s.UserHeader) {
				s.UserHeader = ""
			}
			step = s
		}
		kept = append(kept, step)
	}
	return kept
}

// setsHeader reports whether a step sets or removes a header of the request.
func setsHeader(step Step, name string) bool {
	header, isHeader := step.(SetHeader)
	return isHeader && !header.OnResponse && strings.EqualFold(header.Name, name)
}

// misordered says how the result differs from that of taking one step and then the other, if it does.
func misordered(earlier, later Step) error {
	switch later.(type) {
	case UseTLSOptions, DenyLoop:
		// These are no middlewares, so nobody has listed them.
		return nil
	}
	kind := KindOf(later)
	switch {
	// The steps from BodyStage on admit the same requests in any order.
	case StageOf(later) < StageOf(earlier) && StageOf(earlier) < BodyStage:
		return fmt.Errorf("%s is listed after %s, and Envoy takes it first", kind.Name, KindOf(earlier).Name)
	case setsHeader(earlier, kind.Reads):
		return fmt.Errorf("%s sees the client's own %s header, which a middleware before it replaces", kind.Name, kind.Reads)
	}
	return nil
}
