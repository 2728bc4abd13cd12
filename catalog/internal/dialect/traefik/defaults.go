package traefik

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"text/template"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
)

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
	sample.Service.Name = "sample"
	text, err = rule.write(sample)
	if err == nil && text != "" {
		_, err = httpGrammar.parse(text, s)
	}
	return rule, err
}

func (d defaultRule) write(subject dialect.Subject) (string, error) {
	model := struct {
		Name   string
		Labels map[string]string
	}{subject.Service.Name, map[string]string{}}
	if subject.App != nil {
		model.Name = subject.App.ID
	}
	for _, tag := range subject.Tags {
		// Traefik shows a template its own tags as if they had the usual prefix.
		key, value, hasValue := strings.Cut(tag, "=")
		if hasValue && subject.App != nil {
			model.Labels[key] = value
		} else if hasValue && strings.HasPrefix(key, d.prefix) {
			model.Labels[defaultPrefix+"."+strings.TrimPrefix(key, d.prefix+".")] = value
		}
	}
	var text strings.Builder
	err := d.template.Execute(&text, model)
	return text.String(), err
}
