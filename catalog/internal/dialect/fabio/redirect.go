package fabio

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

var (
	userInfo     = regexp.MustCompile(`//[^/\s]*@`)
	redirectForm = regexp.MustCompile(`^(3\d\d),(?:([a-z][a-z0-9+.-]*)://([^/?,]+?))?((?:/|\$path)[^?,]*)?(\?[^,]*)?$`)
)

// location is where a redirect leads. The host may hold $host, and the path $path.
type location struct{ scheme, host, path, query string }

// redirect makes a route answer with the redirect that the tag's option gives.
func (t *tag) redirect(route *routing.Route) error {
	parts := redirectForm.FindStringSubmatch(t.options.redirect)
	if parts == nil || parts[3]+parts[4] == "" {
		return errors.New("redirect is not a status from 300 to 399, a comma and a URL")
	}
	code, _ := strconv.ParseUint(parts[1], 10, 16) // It has three digits.
	status := routing.RedirectStatus{Get: uint16(code), Other: uint16(code)}
	to := location{scheme: parts[2], host: parts[3], path: strings.Replace(parts[4], "/$path", "$path", 1), query: parts[5]}
	to.path = strings.Replace(cmp.Or(to.path, "/"), "$path", routing.EscapePath(t.options.prepend)+"$path", 1)

	var step routing.Step = routing.Redirect{Location: to.template(), Status: status}
	// Only a regular expression can take the path apart, or put text between it and the query.
	byRegex := strings.Contains(to.path, "$path") && (t.options.strip != "" || to.query == "" && !strings.HasSuffix(to.path, "$path"))
	if byRegex {
		regex := `^https?://([^/]*)(?:` + regexp.QuoteMeta(routing.EscapePath(t.options.strip)) + `)?([^?]*)(.*)$`
		step = routing.RedirectRegex{Regex: regex, Replacement: to.replacement(), Status: status}
	}
	if err := routing.ValidateSteps(step); err != nil {
		return fmt.Errorf("redirect: %w", err)
	}
	route.Steps = append(t.guards(), step)
	if byRegex {
		// The expression needs a destination, for the requests whose URL it does not change.
		route.To = t.join(routing.Backend{Name: t.name(), Upstream: t.options.upstream(), Steps: route.Steps})
		route.Steps = nil
	}
	// Fabio passes over a redirect to the request's own URL, and tries the next route.
	if own, possible := t.ownURL(to); possible {
		route.Rule = nil
		for _, condition := range own {
			route.Rule = append(route.Rule, append(slices.Clip(t.source.when), condition.Negated()))
		}
	}
	return route.Rule.Validate()
}

// ownURL matches the requests that already have a location's scheme, host and path, if any can. The
// scheme is that of a trusted proxy's client, since the gateway itself may be spoken to in plain text.
func (t *tag) ownURL(to location) (own routing.Match, possible bool) {
	if to.scheme == "" {
		return nil, false
	}
	own = routing.Match{routing.HeaderIs("x-forwarded-proto", to.scheme)}
	switch host := strings.ToLower(to.host); {
	case host == "$host" || host == t.source.host:
	case strings.Contains(host, "$host") || t.source.host != "" && !isGlob(t.source.host) && !strings.HasPrefix(host, t.source.host+":"):
		return nil, false
	default:
		own = append(own, routing.HeaderMatches("host", "(?i)^"+regexp.QuoteMeta(host)+"$"))
	}
	strip := routing.EscapePath(t.options.strip)
	switch {
	case !strings.Contains(to.path, "$path"):
		return append(own, routing.PathIs(to.path)), strings.HasPrefix(routing.EscapePath(to.path), t.source.path)
	case to.path == "$path" && strip == "":
		return own, true
	case to.path == "$path":
		return append(own, routing.PathStartsWith(strip).Negated()), !strings.HasPrefix(t.source.path, strip)
	case to.path == strip+"$path":
		return append(own, routing.PathStartsWith(strip)), true
	}
	return nil, false
}

func (l location) origin() string {
	if l.scheme == "" {
		return ""
	}
	return l.scheme + "://" + l.host
}

func (l location) template() routing.Template {
	// The request's query goes with its path, unless the location has its own.
	path := routing.RequestTarget
	if l.query != "" {
		path = routing.RequestPath
	}
	return slices.Concat(fill(l.origin(), "$host", routing.RequestHost), fill(l.path, "$path", path), routing.Text(l.query))
}

func fill(text, variable string, fact routing.Fact) routing.Template {
	before, after, found := strings.Cut(text, variable)
	if !found {
		return routing.Text(text)
	}
	return slices.Concat(routing.Text(before), routing.Template{{Fact: fact}}, routing.Text(after))
}

// replacement returns the location as the replacement of an expression whose groups are the host, the path and the
// query.
func (l location) replacement() string {
	literal := func(text string) string { return strings.ReplaceAll(text, "$", "$$") }
	query := cmp.Or(literal(l.query), "${3}")
	return strings.Replace(literal(l.origin()), "$$host", "${1}", 1) + strings.Replace(literal(l.path), "$$path", "${2}", 1) + query
}
