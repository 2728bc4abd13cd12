package consul

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

type wirePermission struct {
	Action string
	HTTP   *wireHTTPPermission
	JWT    *wireJWT
}

type wireHTTPPermission struct {
	PathExact, PathPrefix, PathRegex string
	Header                           []wireHeaderPermission
	Methods                          []string
}

type wireHeaderPermission struct {
	Name                                   string
	Exact, Prefix, Suffix, Contains, Regex string
	Present, Invert, IgnoreCase            bool
}

var permittedHeaderName = regexp.MustCompile("^:?[-0-9A-Za-z!#$%&'*+.^_`|~]+$")

// mapPermission refuses a field that it does not know, since that may narrow what is allowed.
func mapPermission(raw json.RawMessage) (permission mesh.Permission, err error) {
	var wire wirePermission
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&wire); {
	case err != nil:
		return permission, fmt.Errorf("it is not understood: %s", strings.TrimPrefix(err.Error(), "json: "))
	case wire.JWT.required():
		return permission, errJWT
	case wire.HTTP == nil:
		return permission, errors.New("it has no HTTP criteria")
	}
	if permission.Allows, err = allows(wire.Action); err != nil {
		return permission, err
	}
	permission.Rule, err = wire.HTTP.rule()
	return permission, err
}

func (w *wireHTTPPermission) rule() (routing.Rule, error) {
	var match routing.Match
	if w.PathExact != "" {
		match = append(match, routing.PathIs(w.PathExact))
	}
	if w.PathPrefix != "" {
		match = append(match, routing.PathStartsWith(w.PathPrefix))
	}
	if w.PathRegex != "" {
		regex, err := matchingWhole(w.PathRegex)
		if err != nil {
			return nil, err
		}
		match = append(match, routing.PathMatches(regex))
	}
	for _, header := range w.Header {
		conditions, err := header.conditions()
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", header.Name, err)
		}
		match = append(match, conditions...)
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

func (w wireHeaderPermission) conditions() ([]routing.Condition, error) {
	if !permittedHeaderName.MatchString(w.Name) {
		return nil, errors.New("that is not a header's name")
	}
	tests := len(slices.DeleteFunc([]string{w.Exact, w.Prefix, w.Suffix, w.Contains, w.Regex}, func(value string) bool { return value == "" }))
	if w.Present {
		tests++
	}
	if tests != 1 {
		return nil, fmt.Errorf("it has %d tests, want one", tests)
	}
	condition, err := w.test()
	switch {
	case !w.Invert:
		return []routing.Condition{condition}, err
	case w.Present:
		return []routing.Condition{condition.Negated()}, err
	}
	// Under Consul, an inverted test of a value fails for a header that is absent.
	return []routing.Condition{routing.HeaderExists(w.Name), condition.Negated()}, err
}

func (w wireHeaderPermission) test() (routing.Condition, error) {
	regex := regexp.QuoteMeta(w.Exact + w.Prefix + w.Suffix + w.Contains)
	switch {
	case w.Present:
		return routing.HeaderExists(w.Name), nil
	case w.Regex != "":
		regex, err := matchingWhole(w.Regex)
		return routing.HeaderMatches(w.Name, regex), err
	case w.Exact != "" && !w.IgnoreCase:
		return routing.HeaderIs(w.Name, w.Exact), nil
	case w.Exact != "":
		regex = "^" + regex + "$"
	case w.Prefix != "":
		regex = "^" + regex
	case w.Suffix != "":
		regex += "$"
	}
	if w.IgnoreCase {
		regex = "(?i)" + regex
	}
	return routing.HeaderMatches(w.Name, regex), nil
}

// matchingWhole anchors one of Consul's regular expressions, which Envoy holds against a whole value.
func matchingWhole(regex string) (string, error) {
	whole := "^(?:" + regex + ")$"
	for _, text := range []string{regex, whole} {
		if _, err := regexp.Compile(text); err != nil {
			return "", err
		}
	}
	return whole, nil
}
