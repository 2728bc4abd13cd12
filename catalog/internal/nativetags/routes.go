package nativetags

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// routeTag is a tag of one route. An inherited one comes from the route with no name.
type routeTag struct {
	tag
	routeKey
	inherited bool
}

// routeDrafts has the tags of each route by its name, misspelt ones too.
type routeDrafts map[string][]routeTag

func (r routeDrafts) add(t tag, key routeKey) {
	if key.Role != "" {
		r[key.route] = append(r[key.route], routeTag{tag: t, routeKey: key})
	}
}

// addNamed adds a tag under muster.route. It reports false for a key that resembles no known one, where it is not clear
// which words are the route's name.
func (r routeDrafts) addNamed(t tag, settings *Settings) (placed bool) {
	key := readNamedKey(t.key[len(routePrefix):])
	switch {
	case key.route == "" && key.Role == routespec.Tune:
		settings.reportBad(t, errNoRouteName, ignored)
	case key.route == "":
		settings.reportBad(t, errNoRouteName, routesRefuse)
		settings.LostGuard = t.text
	case key.misspelt:
		r.add(t, key)
		settings.reportUnknown(t, key.spelling(), key.severity())
		return key.Role != ""
	default:
		r.add(t, key)
	}
	return true
}

var errNoRouteName = errors.New("want muster.route.NAME.KEY")

// addUnknown adds such a tag, as an access rule, to each route that it may be about.
func (r routeDrafts) addUnknown(t tag, settings *Settings) {
	found := false
	for name := range r {
		if name != "" && strings.HasPrefix(strings.ToLower(t.key), routePrefix+name+".") {
			r.add(t, routeKey{Key: someGuard, route: name, misspelt: true})
			found = true
		}
	}
	if !found {
		settings.LostGuard = t.text
	}
}

// finish compiles the routes into the settings. If an access rule guards none that is served, all of them refuse their traffic.
func (r routeDrafts) finish(settings *Settings, namespace string) {
	// A program that has no filters cannot tell their keys from others.
	if err := routing.CheckRegistered(routing.AllowIPs{}); err != nil && len(r) > 0 {
		settings.LostGuard = prefix + "*"
		settings.report(catalog.SeverityError, "its route tags cannot be read: "+err.Error(), "import that package")
	}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		d := &routeDraft{settings: settings, name: name, tags: r[name], isShared: name == "" && len(r) > 1}
		// Without this, a further route of a private service would land on the default fleets.
		for _, shared := range r[""] {
			if name != "" && isInherited(shared.Key) && !d.has(shared.Name) {
				shared.inherited = true
				d.tags = append(d.tags, shared)
			}
		}
		settings.Guarded = settings.Guarded || d.guardTag() != ""
		whole := d.finish(namespace)
		if !whole {
			settings.LostGuard = cmp.Or(d.guardTag(), d.orphanRestriction(), settings.LostGuard)
		}
	}
	settings.Guarded = settings.Guarded || settings.LostGuard != ""
	if settings.LostGuard != "" && len(settings.Routes)+len(settings.TCPRoutes) > 0 {
		settings.refuseRoutes(settings.LostGuard)
	}
}

// isInherited reports whether named routes take a key from the route with no name.
func isInherited(key routespec.Key) bool { return key.Name == "gateway" || key.Name == "listener" }

// refuseRoutes makes every route refuse its traffic, since any of them may take what an access rule was meant to guard.
func (s *Settings) refuseRoutes(guard string) {
	cause := fmt.Sprintf("tag %q may be an access rule, and no route that is served applies it", guard)
	const fix = "correct or remove it, or put it under the muster.route.NAME that it is for; until then "
	s.report(catalog.SeverityError, cause, fix+routesRefuse.meanwhile)
	for i := range s.Routes {
		s.Routes[i].Steps = []routing.Step{routing.Refuse{Reason: cause}}
	}
	for i := range s.TCPRoutes {
		s.TCPRoutes[i].Steps = []routing.Step{routing.Refuse{Reason: cause}}
	}
}

// routeDraft is the tags of one name on their way to an HTTP route, a TCP route or both.
type routeDraft struct {
	settings *Settings
	name     string
	tags     []routeTag
	// isShared says that other routes inherit from it.
	isShared bool

	// dropped are the routes that are not served, because of the tag droppedFor. refused ones turn everyone away, because of refusedFor.
	dropped, refused       routespec.Kinds
	droppedFor, refusedFor string
}

// has reports whether a tag has a key, spelt right.
func (d *routeDraft) has(name string) bool {
	return slices.ContainsFunc(d.tags, func(t routeTag) bool { return !t.misspelt && t.Name == name })
}

// guardTag returns one of the tags that limit access, or "".
func (d *routeDraft) guardTag() string {
	return lists.Find(d.tags, func(t routeTag) bool { return t.Role == routespec.Guard }).text
}

// orphanRestriction returns a tag that keeps a route from some clients, if its name asks for no route. That name may be
// a slip for the name of a route that is then open to all.
func (d *routeDraft) orphanRestriction() string {
	if slices.ContainsFunc(d.tags, func(t routeTag) bool { return t.Role == routespec.Ask }) {
		return ""
	}
	for _, t := range d.tags {
		if t.Name == "client_ip" || d.name != "" && isInherited(t.Key) && !t.inherited {
			return t.text
		}
	}
	return ""
}

// goWithout drops or refuses the routes that a key is for, as its role demands, and returns that cost.
func (d *routeDraft) goWithout(key routespec.Key, t tag) cost {
	switch {
	case key.Role == routespec.Tune:
		return ignored
	// If a guarded route were dropped, its requests could fall through to one that is open.
	case key.Role == routespec.Guard, key.Role == routespec.Edit && d.guardTag() != "":
		d.refused, d.refusedFor = d.refused|key.Kinds, t.text
		return routeRefuses
	}
	d.dropped, d.droppedFor = d.dropped|key.Kinds, cmp.Or(d.droppedFor, t.text)
	return routeUnserved
}

// finish adds the routes, and reports whether there is one and none was dropped.
func (d *routeDraft) finish(namespace string) (whole bool) {
	spec, unread := d.read()
	compiled := spec.Compile(routespec.Scope{Service: catalog.ServiceName{Namespace: namespace}})
	if d.name == "" {
		compiled.Mistakes = d.addCallPolicy(&spec, compiled.Mistakes)
	}
	for _, mistake := range compiled.Mistakes {
		if !slices.Contains(unread, mistake.Key.Section) {
			d.reportMistake(mistake, compiled.TCP != nil || compiled.UDP != nil)
		}
	}
	if route := compiled.HTTP; route != nil && d.dropped&routespec.HTTP == 0 {
		d.complete(routespec.HTTP, &route.Placement, &route.Steps)
		d.settings.Routes = append(d.settings.Routes, *route)
	}
	if route := compiled.TCP; route != nil && d.dropped&routespec.TCP == 0 {
		d.complete(routespec.TCP, &route.Placement, &route.Steps)
		// A port that takes all connections is put to the vote whatever its route is called.
		if route.Port != 0 && len(route.Rule[0]) == 0 {
			route.Name = strconv.Itoa(int(route.Port))
		}
		d.settings.TCPRoutes = append(d.settings.TCPRoutes, *route)
	}
	if route := compiled.UDP; route != nil && d.dropped&routespec.TCP == 0 {
		d.complete(routespec.TCP, &route.Placement, &route.Steps)
		d.settings.TCPRoutes = append(d.settings.TCPRoutes, *route)
	}
	d.recordDropped()
	var asked routespec.Kinds
	for _, t := range d.tags {
		if t.Role == routespec.Ask {
			asked |= t.Kinds
		}
	}
	return asked != 0 && asked&d.dropped == 0
}

// addCallPolicy sets how sidecars call the service. It returns the route's mistakes with those of the policy, whose keys need no route.
func (d *routeDraft) addCallPolicy(spec *routespec.Route, mistakes []routespec.Mistake) []routespec.Mistake {
	policy, own := spec.CallPolicy()
	d.settings.Calls = policy
	return append(slices.DeleteFunc(mistakes, func(m routespec.Mistake) bool { return m.Key.IsForCalls() }), own...)
}

// read fills a route from the tags. It also returns the sections that have a tag which could not be read.
func (d *routeDraft) read() (spec routespec.Route, unread []string) {
	for _, t := range d.tags {
		if !t.misspelt {
			err := spec.Set(t.Key, t.entry, t.value)
			if err != nil {
				// An access rule that was not read cannot be known to leave a TCP route alone.
				if t.Role == routespec.Guard {
					t.Kinds = routespec.Both
				}
				d.settings.reportBad(t.tag, err, d.goWithout(t.Key, t.tag))
				unread = append(unread, t.Section)
			}
			continue
		}
		if t.Role == routespec.Tune || t.Role != routespec.Guard && !t.TakesEntry && d.has(t.Name) {
			continue
		}
		// Serving the route without it might match more, or elsewhere, than was meant.
		t.Kinds, unread = routespec.Both, append(unread, t.Section)
		lost := d.goWithout(t.Key, t.tag)
		if rest := d.tagsOf(routespec.Both, routespec.Ask); rest != "" {
			fate := strings.TrimPrefix(lost.meanwhile, "the route ")
			cause := fmt.Sprintf("the route of %q %s, since tag %q may be part of it", rest, fate, t.text)
			d.settings.report(catalog.SeverityError, cause, "correct or remove that tag")
		}
	}
	return spec, unread
}

// reportMistake reports what the compiler found, in terms of the tags, and bears its cost.
func (d *routeDraft) reportMistake(mistake routespec.Mistake, hasTCP bool) {
	var section []string
	for _, t := range d.tags {
		if !t.misspelt && !t.inherited && t.Section == mistake.Key.Section {
			section = append(section, t.text)
		}
	}
	t := tag{text: strings.Join(section, " ")}
	if section == nil {
		t.text = d.tagsOf(mistake.Key.Kinds, routespec.Ask)
	}
	switch {
	case errors.Is(mistake.Err, routespec.ErrRepeated):
		d.settings.reportBad(t, mistake.Err, cost{"it counts once", catalog.SeverityWarning})
	case !errors.Is(mistake.Err, routespec.ErrNoRoute):
		d.settings.reportBad(t, mistake.Err, d.goWithout(mistake.Key, t))
	case d.dropped&mistake.Key.Kinds != 0, isInherited(mistake.Key) && (section == nil || d.isShared || !hasTCP):
		// The key has no route, but that is reported already, or other routes may use it.
	case mistake.Key.Role == routespec.Guard:
		d.settings.reportBad(t, mistake.Err, routesRefuse)
	default:
		d.settings.reportBad(t, mistake.Err, ignored)
	}
}

// complete gives a compiled route its name and its tags, and makes it refuse its traffic if it must.
func (d *routeDraft) complete(kind routespec.Kinds, placement *routing.Placement, steps *[]routing.Step) {
	placement.Name, placement.Tags = d.name, d.tagsOf(kind, routespec.Ask, routespec.Place)
	if d.refused&kind != 0 {
		*steps = []routing.Step{routing.Refuse{Reason: fmt.Sprintf("tag %q cannot be honoured", d.refusedFor)}}
	}
}

// tagsOf joins the tags of some kinds and roles, in the order of their keys.
func (d *routeDraft) tagsOf(kinds routespec.Kinds, roles ...routespec.Role) string {
	var words []string
	for _, key := range routespec.Keys() {
		if key.Kinds&kinds == 0 || !slices.Contains(roles, key.Role) {
			continue
		}
		for _, t := range d.tags {
			if !t.misspelt && t.Name == key.Name {
				words = append(words, t.text)
			}
		}
	}
	return strings.Join(words, " ")
}
