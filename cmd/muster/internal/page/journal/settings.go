package journal

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

// settingNames has the users' words for the fields of the merged model whose own names would not do.
var settingNames = map[string]string{
	"Check": "health check", "CheckIP": "health check", "Connect": "use of Connect", "Displaced": "identities",
	"RoutedBy": "services that may route to it", "PooledFrom": "members of its pool", "Part": "place in its pool",
	"Canary": "being a canary", "Shares": "share of the traffic", "Fraction": "share of the traffic",
	"Inbound": "inbound listener or allowed callers", "Exposed": "exposed paths", "Upstreams": "settings of upstreams",
	"MaxRequestHeadersKB": "limit on request headers",
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// changedSettings names the fields in which two structs differ, but for those to skip. It goes by reflection, so that a
// new field is named without an edit here. It gives no values, which may be secrets.
func changedSettings[T any](before, after *T, skip ...string) (names []string) {
	was, is := reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem()
	for i := range was.NumField() {
		field := was.Type().Field(i)
		if field.IsExported() && !slices.Contains(skip, field.Name) && !reflect.DeepEqual(was.Field(i).Interface(), is.Field(i).Interface()) {
			names = lists.AppendNew(names, cmp.Or(settingNames[field.Name], strings.ToLower(wordStart.ReplaceAllString(field.Name, "$1 $2"))))
		}
	}
	return names
}

// changed adds a line that names what changed of a subject, if anything did.
func (out *summary) changed(subject string, names []string) {
	if len(names) > 0 {
		out.addf("%s changed: %s", subject, strings.Join(names, ", "))
	}
}

func (out *summary) settings(before, after *merged.Service) {
	if before.Source != after.Source {
		out.addf("now from %s, not %s", after.Source, before.Source)
	}
	if before.Protocol != after.Protocol {
		out.addf("protocol is now %s", cmp.Or(after.Protocol, "the default"))
	}
	if after.Meshed && !before.Meshed {
		out.addf("joined the mesh")
	} else if before.Meshed && !after.Meshed {
		out.addf("left the mesh")
	}
}

// otherSettings names what changed of a service and has no line of its own. Seniority only follows from the instances.
func (out *summary) otherSettings(before, after *merged.Service) {
	out.changed("settings", changedSettings(before, after,
		"Source", "Protocol", "Meshed", "Seniority", "Endpoints", "Routes", "TCPRoutes", "Middlewares", "Backends", "Sidecars", "Problems", "Dropped"))
}

// sidecars names what changed of the sidecars that were there before.
func (out *summary) sidecars(before, after *merged.Service) {
	var skip, names []string
	if was, is := upstreamsOf(before), upstreamsOf(after); !reflect.DeepEqual(was, is) {
		out.names("upstream", "added", "removed", was, is)
		skip = []string{"Upstreams"}
	}
	earlier := make(map[merged.SidecarKey]*merged.Sidecar, len(before.Sidecars))
	for i := range before.Sidecars {
		earlier[before.Sidecars[i].SidecarKey] = &before.Sidecars[i]
	}
	for i := range after.Sidecars {
		if was, is := earlier[after.Sidecars[i].SidecarKey], &after.Sidecars[i]; was != nil && !was.Equal(is) {
			names = append(names, changedSettings(was, is, skip...)...)
		}
	}
	out.changed("sidecars", lists.SortedSet(names))
}

// definitions adds a line for each middleware or backend that came, went or changed.
func definitions[T any](out *summary, noun string, before, after map[string][]T) {
	was, is := nameSet{}, nameSet{}
	for name := range before {
		was[name] = true
	}
	for name := range after {
		is[name] = true
	}
	out.names(noun, "added", "removed", was, is)
	for _, name := range is.sorted() {
		if was[name] && !reflect.DeepEqual(before[name], after[name]) {
			out.addf("%s changed: %s", noun, name)
		}
	}
}

// middlewaresOf returns a service's middlewares by name, each as every fleet reads it.
func middlewaresOf(s *merged.Service) map[string][]merged.Middleware {
	byName := map[string][]merged.Middleware{}
	for _, m := range s.Middlewares {
		byName[m.Name.String()] = append(byName[m.Name.String()], m)
	}
	return byName
}

// backendsOf does the same for its backends, without their instances.
func backendsOf(s *merged.Service) map[string][]merged.Backend {
	byName := map[string][]merged.Backend{}
	for _, b := range s.Backends {
		b.Endpoints = nil
		byName[b.Name.String()] = append(byName[b.Name.String()], b)
	}
	return byName
}
