package traefik

import (
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

// dropped describes a router of the section http or tcp that gives no route.
func (in *instance) dropped(router *option, section string) routing.DroppedRoute {
	rule := router.at("rule").value
	if rule == "" && section == "http" && !in.fromFile() {
		rule, _ = in.defaultRule.write(in.subject) // One that cannot be written names no host.
	}
	return routing.DroppedRoute{
		Name: defaultPrefix + "." + section + ".routers." + router.name, Tags: withoutValue(router.key), TCP: section == "tcp",
		Hosts: dialect.HostsInRule(rule),
	}
}

// dropAll records the routers of a service that is not enabled: by mistake, or else because its tag says so.
func (in *instance) dropAll(byMistake bool) {
	for _, section := range []string{"http", "tcp"} {
		for _, router := range in.root.at(section).at("routers").children() {
			if route := in.dropped(router, section); byMistake {
				in.out.Drop(route)
			} else {
				in.out.Disable(route, in.prefix+".enable")
			}
		}
	}
}
