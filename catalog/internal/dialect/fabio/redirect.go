package fabio

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/routing"
)

var (
	userInfo     = regexp.MustCompile(`//[^/\s]*@`)
	redirectForm = regexp.MustCompile(`^(3\d\d),(?:([a-z][a-z0-9+.-]*)://([^/?,]+?))?((?:/|\$path)[^?,]*)?(\?[^,]*)?$`)
)

// location is where a redirect leads. The host may hold $host, and the path $path.
type location struct{ scheme, host, path, query string }

func (t *tag) redirect(route *routing.Route) error {
	parts := redirectForm.FindStringSubmatch(t.options.redirect)
	if parts == nil || parts[3]+parts[4] == "" {
		return errors.New("redirect is not a status from 300 to 399, a comma and a URL")
	}
	code, _ := strconv.ParseUint(parts[1], 10, 16) // It has three digits.
	status := routing.RedirectStatus{Get: uint16(code), Other: uint16(code)}
	to := location{scheme: parts[2], host: parts[3], path: strings.Replace(parts[4], "/$path", "$path", 1), query: parts[5]}
	if to.path == "" {
		to.path = "/"
	}
	to.path = strings.Replace(to.path, "$path", routing.EscapePath(t.options.prepend)+"$path", 1)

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
		// The instance gets the requests that the redirect would send back to where they are.
		route.To = t.join(routing.Backend{Name: t.name(), Upstream: t.options.upstream(), Steps: route.Steps})
		route.Steps = nil
	} else if (to.host == "$host" || to.host == t.source.host) && to.scheme != "" && to.path == "$path" {
		// Fabio passes over a redirect to the request's own URL, and tries the next route.
		route.Rule = routing.Rule{append(slices.Clip(t.source.when), routing.HeaderIs("x-forwarded-proto", to.scheme).Negated())}
	}
	return nil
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

// replacement is for an expression whose groups are the host, the path and the query.
func (l location) replacement() string {
	literal := func(text string) string { return strings.ReplaceAll(text, "$", "$$") }
	query := literal(l.query)
	if query == "" {
		query = "${3}"
	}
	return strings.Replace(literal(l.origin()), "$$host", "${1}", 1) + strings.Replace(literal(l.path), "$$path", "${2}", 1) + query
}
