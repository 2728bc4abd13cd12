package traefik

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
)

// This file applies the fleet's settings: its default rule, and its constraints.

// implicitName returns the name of the router and the service that Traefik implies.
func implicitName(subject dialect.Subject, canary bool) string {
	name := traefikv1.Normalize(subject.Service.Name)
	if subject.App != nil {
		name = strings.ReplaceAll(strings.TrimPrefix(subject.App.ID, "/"), "/", "_")
	}
	if !canary {
		return name
	}
	hash := fnv.New64()
	for _, tag := range slices.Sorted(slices.Values(subject.Tags)) {
		_, _ = hash.Write([]byte(tag)) // A hash takes everything.
	}
	return fmt.Sprintf("%s-%d", name, hash.Sum64())
}

// templateFunctions are normalize, and those of Sprig's that make a host out of a name.
var templateFunctions = template.FuncMap{
	"normalize":  traefikv1.Normalize,
	"lower":      strings.ToLower,
	"upper":      strings.ToUpper,
	"trim":       strings.TrimSpace,
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"replace":    func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
	"contains":   func(part, text string) bool { return strings.Contains(text, part) },
	"hasPrefix":  func(prefix, text string) bool { return strings.HasPrefix(text, prefix) },
	"hasSuffix":  func(suffix, text string) bool { return strings.HasSuffix(text, suffix) },
	"default":    func(fallback, text string) string { return cmp.Or(text, fallback) },
	"splitList":  func(separator, text string) []string { return strings.Split(text, separator) },
	"join":       func(separator string, items []string) string { return strings.Join(items, separator) },
	// The template turns the panic on an empty list into an error.
	"first": func(items []string) string { return items[0] },
	"last":  func(items []string) string { return items[len(items)-1] },
}

// defaultRule writes the rule of a router that has none.
type defaultRule struct {
	template *template.Template
	prefix   string
}

func newDefaultRule(text, domain, prefix string, s syntax) (defaultRule, error) {
	domain = strings.Trim(domain, ".")
	if domain != "" {
		domain = "." + domain
	}
	text = cmp.Or(text, "Host(`{{ normalize .Name }}"+domain+"`)")
	parsed, err := template.New("rule").Option("missingkey=zero").Funcs(templateFunctions).Parse(text)
	rule := defaultRule{parsed, prefix}
	// What a template makes of labels can be judged only for each service.
	if err != nil || strings.Contains(text, ".Labels") {
		return rule, err
	}
	var sample dialect.Subject
	sample.Service.Name, sample.Container = "sample", &catalog.Container{Name: "sample"}
	text, err = rule.write(sample)
	if err == nil && text != "" {
		_, err = httpGrammar.parse(text, s)
	}
	return rule, err
}

func (d defaultRule) write(subject dialect.Subject) (string, error) {
	model := struct {
		Name, ContainerName string
		Labels              map[string]string
	}{Name: subject.Service.Name, Labels: map[string]string{}}
	if subject.Container != nil {
		model.ContainerName = subject.Container.Name
	}
	if subject.App != nil {
		model.Name = subject.App.ID
	}
	for _, tag := range subject.Tags {
		// Traefik shows a template its own tags as if they had the usual prefix.
		key, value, hasValue := strings.Cut(tag, "=")
		if hasValue && (subject.App != nil || subject.Container != nil) {
			model.Labels[key] = value
		} else if hasValue && strings.HasPrefix(key, d.prefix) {
			model.Labels[defaultPrefix+"."+strings.TrimPrefix(key, d.prefix+".")] = value
		}
	}
	var text strings.Builder
	err := d.template.Execute(&text, model)
	return text.String(), err
}

// constraint says whether an instance with these tags is for the fleet.
type constraint func(tags []string) bool

func parseConstraint(text string) (constraint, error) {
	e, err := parseExpression(text)
	if err != nil {
		return nil, err
	}
	return compileConstraint(e)
}

func compileConstraint(e expression) (constraint, error) {
	if e.operands == nil {
		matches, err := tagTest(e.name, e.args)
		return func(tags []string) bool { return slices.ContainsFunc(tags, matches) != e.not }, err
	}
	var operands []constraint
	for _, operand := range e.operands {
		compiled, err := compileConstraint(operand)
		if err != nil {
			return nil, err
		}
		operands = append(operands, compiled)
	}
	return func(tags []string) bool {
		// One false operand decides an &&, and one true operand decides an ||.
		decides := func(operand constraint) bool { return operand(tags) != e.all }
		return slices.ContainsFunc(operands, decides) != e.all
	}, nil
}

func tagTest(name string, args []string) (func(tag string) bool, error) {
	switch {
	case name == "Tag" && len(args) == 1:
		return func(tag string) bool { return tag == args[0] }, nil
	case name == "TagRegex" && len(args) == 1:
		regex, err := regexp.Compile(args[0])
		return regex.MatchString, err
	case name == "Label" && len(args) == 2:
		return func(tag string) bool { return strings.EqualFold(tag, args[0]+"="+args[1]) }, nil
	case name == "LabelRegex" && len(args) == 2:
		regex, err := regexp.Compile(args[1])
		return func(tag string) bool {
			value, found := strings.CutPrefix(tag, args[0]+"=")
			return found && regex.MatchString(value)
		}, err
	}
	return nil, fmt.Errorf("%s with %d arguments is none of Tag(tag), TagRegex(regex), Label(key, value) and LabelRegex(key, regex)", name, len(args))
}
