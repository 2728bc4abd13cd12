// Package traefikv1 reads the labels of Traefik 1, from Marathon apps and from Consul and Nomad tags.
package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const (
	dialectName   = "traefik-v1"
	defaultPrefix = "traefik"
	// maxFrontends limits the segments and further frontends of one service.
	maxFrontends = 64
)

// Parser reads the labels of Traefik 1 for one fleet.
type Parser struct {
	tags        fleet.Tags
	prefix      string
	listeners   []fleet.Listener
	constraints []constraint
}

// New returns the parser for a fleet. It passes over the tags and constraints of later versions.
func New(f *fleet.Fleet) (*Parser, error) {
	constraints, err := parseConstraints(f.Tags.Traefik.Constraints)
	if err != nil {
		return nil, err
	}
	return &Parser{tags: f.Tags, prefix: cmp.Or(f.Tags.Traefik.Prefix, defaultPrefix), listeners: f.Listeners, constraints: constraints}, nil
}

// Claims reports whether a subject has labels that only Traefik 1 knows, or is a Marathon app with
// none of a later version's. The prefix has no dot, and empty means "traefik".
func Claims(subject dialect.Subject, prefix string) bool {
	all, hasLater := readLabels(subject, cmp.Or(prefix, defaultPrefix))
	return subject.App != nil && !hasLater || slices.ContainsFunc(all, label.onlyOfV1)
}

// Read returns the frontends and backends that a subject's labels ask for.
func (p *Parser) Read(subject dialect.Subject) dialect.Reading {
	s := p.service(subject)
	if !s.meetsConstraints() {
		return s.reading
	}
	if !s.frontend(scope{}).enabled() {
		s.dropAll()
		return s.reading
	}
	scopes := s.scopes()
	if len(scopes) > maxFrontends {
		s.report(s.all[0], fmt.Errorf("the service has more than %d segments and frontends, so it gets no route", maxFrontends), "use fewer")
		return s.reading
	}
	for _, scope := range scopes {
		s.frontend(scope).read()
	}
	if s.lostGuard != "" {
		s.reading.LoseGuard(s.lostGuard)
	}
	// A label that several segments inherit is reported once.
	seen := map[catalog.Problem]bool{}
	s.reading.Mistakes = slices.DeleteFunc(s.reading.Mistakes, func(mistake catalog.Problem) bool {
		repeated := seen[mistake]
		seen[mistake] = true
		return repeated
	})
	return s.reading
}

// service is the state of one call of Read.
type service struct {
	*Parser
	dialect.Subject
	all     []label
	reading dialect.Reading
	// lostGuard is the rule of a frontend that has access rules and is left out.
	lostGuard string
}

func (p *Parser) service(subject dialect.Subject) *service {
	all, _ := readLabels(subject, p.prefix)
	return &service{Parser: p, Subject: subject, all: all}
}

// dropAll records the frontends of a service that is not enabled: by mistake, or else because its label says so.
func (s *service) dropAll() {
	for _, l := range s.all {
		switch {
		case l.name != labelRule:
		case len(s.reading.Mistakes) > 0:
			s.reading.Drop(droppedBy(l))
		default:
			s.reading.Disable(droppedBy(l), s.prefix+".enable")
		}
	}
}

// droppedBy describes the route that a rule's label does not get.
func droppedBy(rule label) routing.DroppedRoute {
	return routing.DroppedRoute{Name: rule.key, Tags: rule.key, Hosts: dialect.HostsInRule(rule.value)}
}

// report adds an error that names a label without its value, which may be a secret.
func (s *service) report(l label, cause error, fix string) { s.reading.Report(l.key, cause, fix) }

// warn is report for a label whose traffic is served, though not in every detail as by Traefik.
func (s *service) warn(l label, cause error, fix string) { s.reading.Warn(l.key, cause, fix) }

// scopes returns the scope of each route. Where there are segments, the plain labels are only defaults.
func (s *service) scopes() []scope {
	scopes := lists.Map(s.all, func(l label) scope { return l.scope })
	scopes = slices.DeleteFunc(scopes, func(s scope) bool { return s == scope{} })
	if !slices.ContainsFunc(scopes, func(s scope) bool { return s.segment != "" }) {
		scopes = append(scopes, scope{})
	}
	slices.SortFunc(scopes, func(a, b scope) int {
		return cmp.Or(cmp.Compare(a.segment, b.segment), cmp.Compare(a.further, b.further))
	})
	return slices.Compact(scopes)
}

func (f *frontend) enabled() bool {
	enable := f.labels[labelEnable]
	if on, err := strconv.ParseBool(enable.value); err == nil {
		return on
	}
	if enable.key != "" {
		f.report(enable, fmt.Errorf("%.80q is neither true nor false, so the service gets no route", enable.value), "write true or false")
		return false
	}
	if asking, found := f.asksForRoute(); found && !f.tags.ExposeByDefault {
		f.report(asking, errors.New("the service is not enabled, so it gets no route"),
			fmt.Sprintf("add %s.enable=true, or set expose_by_default on the gateway, which was Traefik's default", f.prefix))
	}
	return f.tags.ExposeByDefault
}

func (s *service) asksForRoute() (label, bool) {
	if i := slices.IndexFunc(s.all, func(l label) bool { return l.onlyOfV1() && l.name != labelTags }); i >= 0 {
		return s.all[i], true
	}
	vhost := s.marathonLB("HAPROXY_0_VHOST")
	return vhost, vhost.value != ""
}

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
