package page

import (
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

// addTags gives services and instances the tags with which they are registered.
func (snap *snapshot) addTags(whole *merged.Catalog) {
	type registrationKey struct {
		source string
		name   catalog.ServiceName
	}
	registered, read := map[registrationKey]*catalog.Service{}, map[string]bool{}
	for _, s := range snap.services {
		for _, source := range s.Sources() {
			if !read[source] {
				read[source] = true
				for _, r := range whole.Registrations(source) {
					registered[registrationKey{source, r.Name}] = r
				}
			}
		}
		// The members of a pool leave their own names on their instances' sidecars.
		members := []registrationKey{{s.Source, s.Service.Name}}
		for i := range s.Sidecars {
			members = lists.AppendNew(members, registrationKey{s.Sidecars[i].Source, s.Sidecars[i].Service})
		}
		for _, member := range members {
			if r := registered[member]; r != nil {
				s.addTags(member.source, r)
			}
		}
	}
}

// addTags takes the tags of one of the registered services that the service is made of.
func (s *service) addTags(source string, registered *catalog.Service) {
	s.tags = append(s.tags, registered.Tags...)
	type instanceKey struct{ source, node, id string }
	own := make(map[instanceKey][]string, len(registered.Instances))
	for i := range registered.Instances {
		own[instanceKey{source, registered.Instances[i].Node.Name, registered.Instances[i].ID}] = registered.Instances[i].Tags
	}
	for _, i := range s.instances {
		if tags, found := own[instanceKey{i.Source, i.Node, i.ID}]; found {
			i.sharedTags, i.ownTags = registered.Tags, tags
		}
	}
}

// Tags returns the distinct tags of the service and its instances, as they are shown.
func (s *service) Tags() []string {
	all := slices.Clone(s.tags)
	for n, i := range s.instances {
		if n == 0 || !slices.Equal(i.ownTags, s.instances[n-1].ownTags) {
			all = append(all, i.ownTags...)
		}
	}
	return shownTags(all)
}

// Tags returns the tags of the instance, as they are shown.
func (i *instance) Tags() []string { return shownTags(slices.Concat(i.sharedTags, i.ownTags)) }

// shownTags returns tags without their secrets. Those of the tools that Muster knows come last, since routes show what
// they mean, and a row has room for only a few.
func shownTags(tags []string) []string {
	tags = lists.SortedSet(lists.Map(tags, withoutSecret))
	known := lists.Filter(tags, isForProxies)
	return append(slices.DeleteFunc(tags, isForProxies), known...)
}

func isForProxies(tag string) bool {
	return slices.ContainsFunc([]string{"muster.", "traefik.", "urlprefix-", "HAPROXY_"}, func(prefix string) bool { return strings.HasPrefix(tag, prefix) })
}
