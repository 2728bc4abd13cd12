package consul

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var permittedHeaderName = regexp.MustCompile("^:?[-0-9A-Za-z!#$%&'*+.^_`|~]+$")

// mapPermission maps one permission of an intention. It refuses a field that the client's type lacks, since that may narrow
// what is allowed.
func mapPermission(raw json.RawMessage) (permission mesh.Permission, err error) {
	var wire api.IntentionPermission
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&wire); {
	case err != nil:
		// Package encoding/json has no type for the error of an unknown field, and starts its text with its own name.
		return permission, fmt.Errorf("it is not understood: %s", strings.TrimPrefix(err.Error(), "json: "))
	case requiresJWT(wire.JWT):
		return permission, errJWT
	case wire.HTTP == nil:
		return permission, errors.New("it has no HTTP criteria")
	}
	permission.Allows, err = allows(string(wire.Action))
	if err != nil {
		return permission, err
	}
	permission.Rule, err = permissionRule(wire.HTTP)
	return permission, err
}

// permissionRule returns the rule for the requests that a permission is about.
func permissionRule(w *api.IntentionHTTPPermission) (routing.Rule, error) {
	var match routing.Match
	if w.PathExact != "" {
		match = append(match, routing.PathIs(w.PathExact))
	}
	if w.PathPrefix != "" {
		match = append(match, routing.PathStartsWith(w.PathPrefix))
	}
	if w.PathRegex != "" {
		if err := checkRegex(w.PathRegex); err != nil {
			return nil, err
		}
		match = append(match, routing.PathMatches(anchored(w.PathRegex)))
	}
	for _, header := range w.Header {
		if err := checkHeader(header); err != nil {
			return nil, fmt.Errorf("header %q: %w", header.Name, err)
		}
		match = append(match, mapHeader(header)...)
	}
	if len(w.Methods) == 0 {
		return routing.Rule{match}.And(routing.Always())
	}
	var methods routing.Rule
	for _, method := range w.Methods {
		methods = append(methods, routing.Match{routing.MethodIs(method)})
	}
	return routing.Rule{match}.And(methods)
}

// checkHeader returns an error unless a header has a name and exactly one valid test.
func checkHeader(w api.IntentionHTTPHeaderPermission) error {
	tests := len(slices.DeleteFunc([]string{w.Exact, w.Prefix, w.Suffix, w.Contains, w.Regex}, func(value string) bool { return value == "" }))
	if w.Present {
		tests++
	}
	switch {
	case !permittedHeaderName.MatchString(w.Name):
		return errors.New("that is not a header's name")
	case tests != 1:
		return fmt.Errorf("it has %d tests, want one", tests)
	}
	return checkRegex(w.Regex)
}

// mapHeader maps the test of a header. With no test of its value, the header only has to be present.
func mapHeader(w api.IntentionHTTPHeaderPermission) routing.Match {
	exists, flags := routing.HeaderExists(w.Name), ""
	if w.IgnoreCase {
		flags = "(?i)"
	}
	var test routing.Condition
	switch {
	case w.Exact != "" && !w.IgnoreCase:
		test = routing.HeaderIs(w.Name, w.Exact)
	case w.Exact != "":
		test = routing.HeaderMatches(w.Name, flags+"^"+regexp.QuoteMeta(w.Exact)+"$")
	case w.Prefix != "":
		test = routing.HeaderMatches(w.Name, flags+"^"+regexp.QuoteMeta(w.Prefix))
	case w.Suffix != "":
		test = routing.HeaderMatches(w.Name, flags+regexp.QuoteMeta(w.Suffix)+"$")
	case w.Contains != "":
		test = routing.HeaderMatches(w.Name, flags+regexp.QuoteMeta(w.Contains))
	case w.Regex != "":
		test = routing.HeaderMatches(w.Name, anchored(w.Regex))
	default:
		exists.Not = w.Invert
		return routing.Match{exists}
	}
	if w.Invert {
		// Under Consul, a header that is absent meets neither a test nor its opposite.
		return routing.Match{exists, test.Negated()}
	}
	return routing.Match{test}
}

// anchored makes a regular expression match all of a text, as Consul's do.
func anchored(regex string) string { return "^(?:" + regex + ")$" }

// checkRegex compiles an expression both by itself and anchored, so that it cannot break out of the anchors.
func checkRegex(regex string) error {
	_, plainErr := regexp.Compile(regex)
	_, anchoredErr := regexp.Compile(anchored(regex))
	return cmp.Or(plainErr, anchoredErr)
}
