package config

import (
	"fmt"

	"github.com/muster/muster/catalog"
	_ "github.com/muster/muster/internal/filters" // It registers the filters' keys.
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// Route is a route that the operator writes in the file. It has the keys of a service's tags, and names its service.
type Route struct {
	yamlfile.Position
	yamlfile.NoBlanks
	Name    string `yaml:"name"`
	Service string `yaml:"service"`
	routespec.Route
}

// Middleware is a list of steps that any route of the fleet can use by name.
type Middleware struct {
	yamlfile.Position
	yamlfile.NoBlanks
	Name string `yaml:"name"`
	routespec.Steps
}

// firstMistake returns the first of some mistakes as an error at its place in the file, or nil.
func firstMistake(at yamlfile.Position, mistakes []routespec.Mistake) error {
	if len(mistakes) == 0 {
		return nil
	}
	return at.Key(mistakes[0].Key.Section).Errorf("%w", mistakes[0].Err)
}

// middlewareIndex has the steps of a fleet's middlewares, by name.
type middlewareIndex map[routing.Name][]routing.Step

// addMiddlewares compiles the middlewares, and adds them to the fleet and to the index.
func (g Gateway) addMiddlewares(f *fleet.Fleet, index middlewareIndex) error {
	for _, m := range g.Middlewares {
		name := routing.Name{Name: m.Name}
		if _, taken := index[name]; m.Name == "" || taken {
			return m.Errorf("it needs a name of its own")
		}
		steps, mistakes := m.Compile(routespec.Scope{AnyNamespace: true})
		if err := firstMistake(m.Position, mistakes); err != nil {
			return err
		}
		index[name] = steps
		f.Middlewares = append(f.Middlewares, routing.Middleware{Name: name, Steps: steps})
	}
	for i, m := range g.Middlewares {
		if err := index.checkUses(m.Position, f.Middlewares[i].Steps); err != nil {
			return err
		}
	}
	return nil
}

// checkUses refuses steps that use a middleware which is not defined, or that uses itself.
func (index middlewareIndex) checkUses(at yamlfile.Position, steps []routing.Step) error {
	_, err := routing.Flatten(steps, func(name routing.Name) ([]routing.Step, bool) {
		inner, found := index[name]
		return inner, found
	})
	if err != nil {
		return at.Key("middlewares").Errorf("%w", err)
	}
	return nil
}

func (g Gateway) addRoutes(f *fleet.Fleet, index middlewareIndex) error {
	taken, listeners := map[string]bool{}, map[string]bool{}
	for _, l := range f.Listeners {
		listeners[l.Name] = true
	}
	for _, r := range g.Routes {
		if r.Name == "" || taken[r.Name] {
			return r.Errorf("it needs a name of its own")
		}
		taken[r.Name] = true
		if err := r.addTo(f, listeners, index); err != nil {
			return err
		}
	}
	return nil
}

// addTo compiles the route, and adds its HTTP and its TCP part to the fleet.
func (r Route) addTo(f *fleet.Fleet, listeners map[string]bool, index middlewareIndex) error {
	scope := routespec.Scope{Service: catalog.ParseServiceName(r.Service, ""), AnyNamespace: true}
	compiled := r.Compile(scope)
	if err := firstMistake(r.Position, compiled.Mistakes); err != nil {
		return err
	}
	forwards := compiled.TCP != nil || !r.AlwaysRedirects()
	switch {
	case compiled.HTTP == nil && compiled.TCP == nil:
		return r.Errorf("it needs a host, path, tcp_port, tcp_listener or sni")
	case forwards && (scope.Service.Name == "") == (r.Split == nil):
		return r.Errorf("it needs either a service or a split")
	}
	place := func(p *routing.Placement, listenerKey string, steps []routing.Step) error {
		p.Name, p.Tags = r.Name, fmt.Sprintf("%s:%d", r.File, r.Line)
		for _, name := range p.Listeners {
			if !listeners[name] {
				return r.Key(listenerKey).Errorf("the fleet has no listener %q", name)
			}
		}
		return index.checkUses(r.Position, steps)
	}
	if route := compiled.HTTP; route != nil {
		if err := place(&route.Placement, "listener", route.Steps); err != nil {
			return err
		}
		f.Routes = append(f.Routes, *route)
	}
	if route := compiled.TCP; route != nil {
		if err := place(&route.Placement, "tcp_listener", route.Steps); err != nil {
			return err
		}
		f.TCPRoutes = append(f.TCPRoutes, *route)
	}
	return nil
}
