package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

// frontend is one route while it is read, with the labels that apply to it.
type frontend struct {
	*service
	scope
	labels map[string]label
	steps  []routing.Step
	// refusal is set once an access rule could not be honoured.
	refusal string
}

// frontend collects the labels of one route. A segment inherits all plain labels, and a further frontend only the
// backend's.
func (s *service) frontend(own scope) *frontend {
	f := &frontend{service: s, scope: own, labels: map[string]label{}}
	for _, l := range s.all {
		inherited := l.scope == scope{} && f.labels[l.name].scope == scope{} && (own.further == "" || !strings.HasPrefix(l.name, "frontend."))
		if l.scope == own || inherited {
			f.labels[l.name] = l
		}
	}
	return f
}

func (f *frontend) read() {
	if _, asks := f.asksForRoute(); !asks && f.labels[labelEnable].key == "" && f.App != nil && len(f.App.Ports) == 0 {
		// A worker that is exposed only by default is no mistake.
		return
	}
	for _, l := range f.under("") {
		if !l.isKnown() {
			f.rejectUnknown(l)
		}
	}
	backend := f.joinBackend()
	source := f.ruleLabel()
	rule, err := parseRule(source.value)
	if err != nil {
		f.report(source, err, "correct the rule; until then there is no route")
		f.reading.Drop(droppedBy(source))
		if f.refusal != "" || f.first(labelRanges, labelOldRanges, labelUsers, labelOldUsers, labelUsersFile,
			labelDigestUsers, labelDigestFile, labelAuthAddress).key != "" {
			f.lostGuard = source.key
		}
		return
	}
	for _, remark := range rule.remarks {
		f.warn(source, remark.cause, remark.fix)
	}
	if slices.ContainsFunc(slices.Concat(rule.when...), isWholePath) {
		f.warn(source, errors.New("a path that differs from it by a slash at the end is not redirected to it"), "list both forms of the path")
	}
	f.whiteList()
	f.redirect()
	f.sslRedirect()
	// Traefik rewrites first of all, but its redirects lead to the path as it came.
	f.steps = append(f.steps, rule.rewrites()...)
	f.clientCertificate()
	f.headers()
	f.basicAuth()
	f.forwardAuth()
	f.rateLimits()
	f.limitBody()
	if len(f.steps) > routing.MaxSteps {
		f.refuse(source, fmt.Errorf("its labels make more than %d steps", routing.MaxSteps), "set fewer headers")
	}
	if f.refusal != "" {
		f.steps = []routing.Step{routing.Refuse{Reason: f.refusal}}
	}
	f.reading.Routes = append(f.reading.Routes, routing.Route{
		Placement: routing.Placement{
			Name:      routing.Name{Dialect: dialectName, Name: f.name()}.String(),
			Tags:      fmt.Sprintf("%.200s=%.200s", source.key, shownRule(source.value, rule.when)),
			Listeners: SplitList(f.text(labelEntryPoints), ","),
			Priority:  cmp.Or(f.number(labelPriority, -1<<53, 1<<53), int64(len(source.value))),
		},
		Rule: rule.when, ByPriorityAlone: true, InListedOrder: true, Steps: f.steps, To: []routing.Destination{{Backend: backend}},
	})
}

func isWholePath(c routing.Condition) bool {
	return c.Subject == routing.Path && c.Test == routing.Is && c.Value != "/"
}

// defaultMark follows the key of a label that is absent, in messages and in a route's tags.
const defaultMark = " (default)"

// HasDefaultRule reports whether no label gives the rule of one of this dialect's routes.
func HasDefaultRule(route routing.Route) bool {
	key, _, _ := strings.Cut(route.Tags, "=")
	return strings.HasSuffix(key, defaultMark)
}

// shownRule returns a rule's text for messages. It hides a rule on headers or query parameters, whose values may be
// credentials.
func shownRule(text string, rule routing.Rule) string {
	if slices.ContainsFunc(slices.Concat(rule...), func(c routing.Condition) bool { return c.Key != "" }) {
		return "…"
	}
	return text
}

func (f *frontend) name() string {
	switch {
	case f.segment != "":
		return "segment." + f.segment
	case f.further != "":
		return "frontends." + f.further
	default:
		return "frontend"
	}
}

var ruleVariable = regexp.MustCompile(`\{\{\s*\.(ServiceName|Domain)\s*\}\}`)

// ruleLabel is the label that gives the rule, or one that stands for the default.
func (f *frontend) ruleLabel() label {
	domain := strings.Trim(cmp.Or(f.text(labelDomain), f.tags.Domain), ".")
	if l := f.labels[labelRule]; l.value != "" {
		if f.App == nil && len(l.value) <= maxRuleLength {
			l.value = ruleVariable.ReplaceAllStringFunc(l.value, func(variable string) string {
				if strings.Contains(variable, "Domain") {
					return f.tags.Domain
				}
				return f.Service.Name
			})
		}
		return l
	}
	l := f.marathonLB("HAPROXY_0_VHOST")
	if l.value == "" {
		l.key, l.value = f.prefix+"."+labelRule+defaultMark, strings.TrimSuffix(f.subdomain()+"."+domain, ".")
		// The name of a service must not be read as more of the rule.
		l.value = strings.NewReplacer(";", "-", ",", "-").Replace(l.value)
	}
	l.value = "Host:" + l.value
	return l
}

func (f *frontend) subdomain() string {
	name := f.Service.Name
	if f.Container != nil {
		name = strings.ReplaceAll(cmp.Or(f.Container.ReplicaOf, name), "_", "-")
	}
	if f.App != nil {
		groups, separator := strings.Split(strings.Trim(f.App.ID, "/"), "/"), "-"
		if f.tags.Traefik.GroupsAsSubdomains {
			slices.Reverse(groups)
			separator = "."
		}
		name = strings.Join(groups, separator)
	}
	switch {
	case f.segment != "":
		return Normalize(f.segment) + "." + name
	case f.further != "":
		return name + "-" + f.further
	default:
		return name
	}
}

// add appends a step if it is valid, and otherwise warns that its label is ignored.
func (f *frontend) add(l label, step routing.Step) {
	if err := routing.ValidateSteps(step); err != nil {
		f.ignore(l, err)
		return
	}
	f.steps = append(f.steps, step)
}

func (f *frontend) ignore(l label, cause error) {
	f.warn(l, cause, "correct it; until then it is ignored")
}

func (f *frontend) refuse(l label, cause error, fix string) {
	f.refusal = cmp.Or(f.refusal, dialect.CannotHonour(l.key))
	f.report(l, fmt.Errorf("%w, so the route answers 403", cause), fix)
}

func (f *frontend) text(name string) string { return f.labels[name].value }

// first is the first of some labels that has a value, else the first that is there, else none.
func (f *frontend) first(names ...string) (found label) {
	for _, name := range names {
		if l := f.labels[name]; l.value != "" {
			return l
		} else if found.key == "" {
			found = l
		}
	}
	return found
}

// under returns the labels whose names begin with start, sorted by name.
func (f *frontend) under(start string) (found []label) {
	for _, name := range slices.Sorted(maps.Keys(f.labels)) {
		if strings.HasPrefix(name, start) {
			found = append(found, f.labels[name])
		}
	}
	return found
}

func (f *frontend) flag(name string, byDefault bool) bool {
	l, found := f.labels[name]
	value, err := strconv.ParseBool(l.value)
	if err == nil {
		return value
	}
	if found {
		f.ignore(l, fmt.Errorf("%.80q is neither true nor false", l.value))
	}
	return byDefault
}

// guardFlag is flag for a label that limits access, and so cannot be ignored.
func (f *frontend) guardFlag(name string) bool {
	l, found := f.labels[name]
	value, err := strconv.ParseBool(l.value)
	if found && err != nil {
		f.refuse(l, fmt.Errorf("%.80q is neither true nor false", l.value), "correct or remove it")
	}
	return value
}

// number reads a label's number. It returns 0 if the label is absent or wrong.
func (f *frontend) number(name string, least, most int64) int64 {
	number, err := f.labels[name].number(least, most)
	if err != nil {
		f.ignore(f.labels[name], err)
	}
	return number
}

func (l label) number(least, most int64) (int64, error) {
	number, err := strconv.ParseInt(l.value, 10, 64)
	if l.value != "" && (err != nil || number < least || number > most) {
		return 0, fmt.Errorf("%.80q is not a number from %d to %d", l.value, least, most)
	}
	return number, nil
}
