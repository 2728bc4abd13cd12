package traefik

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// section is an instance's tags for HTTP, or those for TCP. Each has names of its own.
type section struct {
	name     string
	grammar  grammar
	validate func(routing.Rule) error

	routers, services, middlewares []*option
	// failedKey is the key of a tag that belongs to none of these, and so may have been meant to guard any router.
	failedKey string
}

func (in *instance) section(name string, g grammar, validate func(routing.Rule) error) section {
	o := in.root.at(name)
	s := section{name: name, grammar: g, validate: validate}
	s.routers, s.services, s.middlewares = o.at("routers").children(), o.at("services").children(), o.at("middlewares").children()
	o.at("serverstransports").ignore("tags cannot define a transport, in Traefik either", transportFix)

	// The members are finished as they are read, and all else is finished here.
	members := slices.Concat(s.routers, s.services, s.middlewares)
	o.finishExcept("", members)
	s.failedKey = o.failedKey()
	return s
}

func (s section) isEmpty() bool { return len(s.routers)+len(s.services)+len(s.middlewares) == 0 }

func (s section) nameOf(name string) routing.Name {
	if s.name != "http" {
		name = s.name + "." + name
	}
	return routing.Name{Dialect: string(fleet.Traefik), Name: name}
}

// isCatalog reports whether a provider's definitions are tags. Muster has one set of names for them all.
func isCatalog(provider string) bool {
	// Traefik adds a namespace to a provider's name after a hyphen.
	provider, _, _ = strings.Cut(provider, "-")
	return slices.Contains([]string{"", "consulcatalog", "nomad", "marathon"}, provider)
}

// uses reads a list of middlewares.
func (s section) uses(o *option) (steps []routing.Step) {
	for _, reference := range o.list() {
		switch name, provider, _ := strings.Cut(reference, "@"); {
		case isCatalog(provider):
			steps = append(steps, routing.Use{Middleware: s.nameOf(name)})
		case provider == "file":
			steps = append(steps, routing.Use{Middleware: routing.Name{Name: name}})
		default:
			o.fail(fmt.Errorf("middleware %.80q is of a provider that Muster does not read, so its routes are refused", reference),
				"define it in tags, or among the gateway's middlewares as NAME@file")
			return nil
		}
	}
	if most := routing.MaxSteps - 1; len(steps) > most {
		o.fail(fmt.Errorf("it lists more than %d middlewares", most), "use fewer")
		return nil
	}
	return steps
}

// noService is Traefik's service for a router whose middlewares answer its requests.
const noService = "noop@internal"

// destination reads a router's service.
func (s section) destination(o *option) (to []routing.Destination, served bool) {
	switch name, provider, _ := strings.Cut(o.text(), "@"); {
	case o.value == "" && len(s.services) > 1:
		o.report(fmt.Errorf("it is missing, and there are %d services, so the router is left out", len(s.services)), "name one of them")
		return nil, false
	case o.value == "":
		return []routing.Destination{{Backend: s.nameOf(s.services[0].name)}}, true
	case isCatalog(provider):
		return []routing.Destination{{Backend: s.nameOf(name)}}, true
	case o.value != noService || s.name != "http":
		o.fail(fmt.Errorf("service %.80q is of a provider that Muster does not read, so the router is refused", o.value),
			"name a service that tags define, or move the route to the gateway's configuration")
	}
	return nil, true
}
