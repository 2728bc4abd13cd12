package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/muster/muster/catalog"
	_ "github.com/muster/muster/internal/filters" // It registers the filters' keys.
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// Fleet converts the keys into a fleet: it checks them against each other, and fills in their defaults. It reads no file, so
// the result lacks its certificates and its CA.
func (g Gateway) Fleet() (*fleet.Fleet, error) {
	f := &fleet.Fleet{
		Name:        g.Name,
		Default:     g.Default,
		Namespaces:  g.Namespaces,
		MeshName:    g.MeshName,
		Provisional: g.Implied,
		Ports:       g.TCPPorts,
		Tags: fleet.Tags{
			Domain: string(g.Domain), ExposeByDefault: g.ExposeByDefault,
			Traefik: g.Traefik, Fabio: g.Fabio, MarathonLB: g.MarathonLB,
		},
		AccessLog: g.AccessLog,
	}
	if len(f.Namespaces) == 0 {
		f.Namespaces = []string{catalog.DefaultNamespace}
	}
	for _, dialect := range g.Dialects {
		f.Tags.Dialects = lists.AppendNew(f.Tags.Dialects, dialect)
	}
	if f.AccessLog.Path != "" {
		f.AccessLog.Format = cmp.Or(f.AccessLog.Format, fleet.TextLog)
	}
	middlewares := middlewareIndex{steps: map[routing.Name][]routing.Step{}, incomplete: g.Traefik.File != ""}
	// Each of these may read what those before it have added. The first mistake is the one reported.
	return f, cmp.Or(
		g.addListeners(f), g.addHosts(f), g.addMiddlewares(f, middlewares), g.addRoutes(f, middlewares),
		g.addTLSOptions(f),
		g.checkCertificates(), g.checkTransports(), g.addAuthFiles(f), g.addResolvers(f), g.Tracing.addTo(f), g.addPatches(f),
	)
}

func (g Gateway) checkCertificates() error {
	for _, c := range g.Certificates {
		if (c.Folder == "") == (c.CertFile == "") || c.Folder != "" && c.KeyFile != "" {
			return c.Errorf("want either cert_file and key_file, or folder")
		}
	}
	return nil
}

// addAuthFiles says which files tags may name, and where relative paths start.
func (g Gateway) addAuthFiles(f *fleet.Fleet) (err error) {
	for _, pattern := range g.UsersFiles {
		f.UsersFiles = append(f.UsersFiles, string(pattern))
	}
	if g.File != "" {
		f.AuthFiles.Folder, err = filepath.Abs(filepath.Dir(g.File))
	}
	if err == nil && g.Traefik.WorkingDir != "" {
		f.Tags.Traefik.WorkingDir, err = filepath.Abs(g.Traefik.WorkingDir)
	}
	return err
}

func (g Gateway) checkTransports() error {
	http, tcp := g.Traefik.DefaultTransport, g.Traefik.DefaultTCPTransport
	if err := routing.ValidateDurations(http.DialTimeout, http.ResponseHeaderTimeout, http.IdleTimeout, tcp.DialTimeout); err != nil {
		return g.Key("traefik").Errorf("a default transport's timeout: %w", err)
	}
	return nil
}

func (t Tracing) addTo(f *fleet.Fleet) error {
	percent := *cmp.Or(t.SamplePercent, new(100.0))
	switch {
	case percent < 0 || percent > 100:
		return t.Key("sample_percent").Errorf("%v is not from 0 to 100", percent)
	case t.Collector.Port != 0:
		f.Tracing = fleet.Tracing{Collector: catalog.Address(t.Collector), ServiceName: cmp.Or(t.ServiceName, f.Name), SamplePercent: percent}
	case t.ServiceName != "" || t.SamplePercent != nil:
		return t.Errorf("it needs a collector")
	}
	return nil
}

func (g Gateway) addPatches(f *fleet.Fleet) error {
	for _, p := range g.Patches {
		named := slices.DeleteFunc([]fleet.Patch{
			{Kind: fleet.ListenerPatch, Name: p.Listener},
			{Kind: fleet.HTTPPatch, Name: p.HTTP},
			{Kind: fleet.ClusterPatch, Name: p.Cluster},
			{Kind: fleet.RoutePatch, Name: p.Route},
		}, func(patch fleet.Patch) bool { return patch.Name == "" })
		if len(named) != 1 {
			return p.Errorf("want exactly one of listener, http, cluster and route")
		}
		if p.Merge == "" {
			return p.Errorf("it has nothing to merge")
		}
		patch := named[0]
		patch.Merge, patch.Origin = string(p.Merge), fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Field)
		f.Patches = append(f.Patches, patch)
	}
	return nil
}

func (g Gateway) addHosts(f *fleet.Fleet) error {
	for _, binding := range g.Hosts {
		if len(binding.Names) == 0 || len(binding.Namespaces) == 0 {
			return binding.Errorf("it needs names, and the namespaces that may have them")
		}
		for _, namespace := range binding.Namespaces {
			if !slices.Contains(f.Namespaces, namespace) {
				return binding.Key("namespaces").Errorf("%q is not among the gateway's namespaces, which are %q", namespace, f.Namespaces)
			}
		}
		if f.Hosts == nil {
			f.Hosts = routing.HostOwners{}
		}
		owners := routing.Owners{First: slices.Compact(slices.Sorted(slices.Values(binding.Namespaces))), Exclusive: true}
		for _, name := range binding.Names {
			if earlier, bound := f.Hosts[string(name)]; bound && !slices.Equal(earlier.First, owners.First) {
				return binding.Key("names").Errorf("%s is already bound to %s: list all of its namespaces in one entry", name, earlier)
			}
			f.Hosts[string(name)] = owners
		}
	}
	return nil
}

// Route is a route that the operator writes in the file. It has the keys of a service's tags, and names its service.
type Route struct {
	yamlfile.Position
	yamlfile.NoBlanks
	Name    string `yaml:"name"`
	Service string `yaml:"service"`
	// URLs take the place of a service.
	URLs     []URL `yaml:"url"`
	PassHost bool  `yaml:"pass_host"`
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
type middlewareIndex struct {
	steps map[routing.Name][]routing.Step
	// incomplete says that Traefik's files may define more.
	incomplete bool
}

// addMiddlewares compiles the middlewares, and adds them to the fleet and to the index.
func (g Gateway) addMiddlewares(f *fleet.Fleet, index middlewareIndex) error {
	for _, m := range g.Middlewares {
		name := routing.Name{Name: m.Name}
		if _, taken := index.steps[name]; m.Name == "" || taken {
			return m.Errorf("it needs a name of its own")
		}
		steps, mistakes := m.Compile(routespec.Scope{AnyNamespace: true})
		if err := firstMistake(m.Position, mistakes); err != nil {
			return err
		}
		index.steps[name] = steps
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
		inner, found := index.steps[name]
		return inner, found || index.incomplete
	})
	if err != nil {
		return at.Key("middlewares").Errorf("%w", err)
	}
	return nil
}

func (g Gateway) addRoutes(f *fleet.Fleet, index middlewareIndex) error {
	listeners := map[string]bool{}
	for _, l := range f.Listeners {
		listeners[l.Name] = true
	}
	taken := map[string]bool{}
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
	forwards := compiled.TCP != nil || compiled.UDP != nil || !r.AlwaysAnswers()
	switch {
	case compiled.HTTP == nil && compiled.TCP == nil && compiled.UDP == nil:
		return r.Errorf("it needs a host, path, tcp_port, tcp_listener, sni or udp_listener")
	case forwards && r.URLs == nil && (scope.Service.Name == "") == (r.Split == nil):
		return r.Errorf("it needs either a service, a split or a url")
	}
	if err := r.leadToURLs(compiled); err != nil {
		return err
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
	if route := compiled.UDP; route != nil {
		if err := place(&route.Placement, "udp_listener", route.Steps); err != nil {
			return err
		}
		f.TCPRoutes = append(f.TCPRoutes, *route)
	}
	return nil
}
