package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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

// KeepOrder takes flattened steps that are meant to run as they are listed, though Envoy's filters
// have a fixed order. In the steps that it returns, each judges the request as those before it
// leave it. The error is for the first difference that is left, none of which gets a request past an access rule.
func KeepOrder(steps []Step) (kept []Step, difference error) {
	for i, step := range steps {
		switch s := step.(type) {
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

// after places a limit behind some steps, so that it counts by a header as they set it, and not as a client forged it.
func (s RateLimit) after(steps []Step) RateLimit {
	for _, step := range steps {
		switch earlier := step.(type) {
		case BasicAuth:
			s.AfterAuth = true
			s.PerUser = s.PerUser || s.PerHeader != "" && strings.EqualFold(s.PerHeader, earlier.UserHeader)
		case ForwardAuth:
			s.AfterAuth = true
		}
	}
	if s.PerUser || changesOf(steps).fixes(s.PerHeader) {
		s.PerHeader = ""
	}
	return s
}

// fixes reports whether every request has the same value of a header.
func (c Changes) fixes(header string) bool {
	_, replaced := c.Headers[strings.ToLower(header)]
	return replaced || c.Host != "" && strings.EqualFold(header, "host")
}

// changesOf sums up what steps do to a request's host and headers.
func changesOf(steps []Step) Changes {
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
			if c.UserHeader = strings.ToLower(s.UserHeader); s.RemoveHeader {
				c.Headers["authorization"] = ""
			}
			delete(c.Headers, c.UserHeader)
		case ForwardAuth:
			for _, name := range s.ResponseHeaders {
				delete(c.Headers, strings.ToLower(name))
			}
		}
	}
	return c
}

// fixedText is the whole of a template that has no facts, and otherwise empty.
func (t Template) fixedText() string {
	var text strings.Builder
	for _, fragment := range t {
		if fragment.Fact != 0 {
			return ""
		}
		text.WriteString(fragment.Text)
	}
	return text.String()
}

// with adds a step that treats all of the outcome's requests alike, and tells it of the changes if it is to see them.
func (o Outcome) with(step Step) Outcome {
	switch s := step.(type) {
	case RedirectRegex:
		if s.SeesChanges {
			s.Changes = Changes{Path: o.Path, Host: changesOf(o.Steps).Host}
			step = s
		}
	case ForwardAuth:
		if s.SeesChanges {
			s.Changes = changesOf(o.Steps)
			s.Changes.Path = o.Path
			// Envoy would take these last, and so undo the server's answer.
			o.Steps, step = slices.DeleteFunc(slices.Clone(o.Steps), s.overrules), s
		}
	}
	o.Steps = append(slices.Clip(o.Steps), step)
	return o
}

// overrules reports whether the server's answer replaces the request header that a step sets.
func (s ForwardAuth) overrules(step Step) bool {
	return slices.ContainsFunc(s.ResponseHeaders, func(name string) bool { return setsHeader(step, name) })
}

func setsHeader(step Step, name string) bool {
	header, isHeader := step.(SetHeader)
	return isHeader && !header.OnResponse && strings.EqualFold(header.Name, name)
}

// misordered says how the result differs from that of taking one step and then the other, if it does.
func misordered(earlier, later Step) error {
	earlierPlace, earlierName := filterOf(earlier)
	laterPlace, laterName := filterOf(later)
	switch {
	case laterPlace != 0 && laterPlace < earlierPlace:
		return fmt.Errorf("%s is listed after %s, and Envoy takes it first", laterName, earlierName)
	case setsHeader(earlier, headerReadBy(later)):
		return fmt.Errorf("%s sees the client's own %s header, which a middleware before it replaces", laterName, headerReadBy(later))
	case tellsPrefix(earlier) && tellsPrefix(later):
		return fmt.Errorf("it strips two prefixes, and %s has only the last", later.(StripPrefix).KeepIn)
	}
	return nil
}

// filterOf gives the place of a step's filter among those that may answer a request, counted from 1.
func filterOf(step Step) (place int, name string) {
	switch s := step.(type) {
	case AllowIPs:
		return 1, "an address list"
	case RedirectRegex:
		return 2, "a redirect by regular expression"
	case RateLimit:
		if s.AfterAuth {
			return 7, "a rate limit"
		}
		return 3, "a rate limit"
	case CORS:
		return 4, "CORS"
	case BasicAuth:
		return 5, "basic auth"
	case ForwardAuth:
		return 6, "forward auth"
	}
	return 0, ""
}

func headerReadBy(step Step) string {
	switch step.(type) {
	case BasicAuth:
		return "Authorization"
	case CORS:
		return "Origin"
	}
	return ""
}

func tellsPrefix(step Step) bool {
	strip, isStrip := step.(StripPrefix)
	return isStrip && strip.KeepIn != ""
}
