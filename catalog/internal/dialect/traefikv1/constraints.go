package traefikv1

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
)

// constraint is tag==glob or tag!=glob.
type constraint struct {
	glob   *regexp.Regexp
	wanted bool
}

var constraintForm = regexp.MustCompile(`^\s*tag\s*(==|!=)\s*(.*?)\s*$`)

// notOneTag fits a list, an expression or a quoted tag. After != any of them would hold for every service.
var notOneTag = regexp.MustCompile("[,\"'`]|[=!]=|&&|\\|\\|")

// IsConstraint reports whether an entry of a fleet's constraints is in Traefik 1's form.
func IsConstraint(entry string) bool { return constraintForm.MatchString(entry) }

// Admits reports whether a subject meets the constraints that are in Traefik 1's form.
func (p *Parser) Admits(subject dialect.Subject) bool { return p.service(subject).meetsConstraints() }

func parseConstraints(entries []string) (constraints []constraint, err error) {
	for _, entry := range entries {
		parts := constraintForm.FindStringSubmatch(entry)
		if parts == nil {
			continue
		}
		glob, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(parts[2]), `\*`, ".*") + "$")
		if err != nil || parts[2] == "" || notOneTag.MatchString(parts[2]) {
			return nil, fmt.Errorf("constraint %q: want one tag after %s, in which * stands for anything", entry, parts[1])
		}
		constraints = append(constraints, constraint{glob, parts[1] == "=="})
	}
	return constraints, nil
}

// meetsConstraints tests the lists of all `tags` labels, of which Consul can hold several.
func (s *service) meetsConstraints() bool {
	tags := SplitList(s.marathonLB("HAPROXY_GROUP").value, ",")
	for _, l := range s.all {
		if l.name == labelTags {
			tags = append(tags, SplitList(l.value, ",")...)
		}
	}
	fails := func(c constraint) bool { return slices.ContainsFunc(tags, c.glob.MatchString) != c.wanted }
	return !slices.ContainsFunc(s.constraints, fails)
}
