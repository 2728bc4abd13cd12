// Package inspect answers questions about a server, for the admin API, the page and the commands that read the
// sources once. It works each answer out when it is asked for, so that a change costs nothing for it.
package inspect

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/wakeup"
	"github.com/muster/muster/xds"
)

// Inspector reads the state of one server. It is safe for concurrent use.
type Inspector struct {
	// Certificates lists those of ACME. It may be replaced before the first question.
	Certificates func() []explain.Certificate

	watcher        *watch.Watcher
	xds            *xds.Server
	catalog        *merged.Catalog
	configProblems func() []catalog.Problem
	// monitor is nil unless the server runs. observing guards observedAt, and makes observations take turns.
	monitor    atomic.Pointer[monitor.Monitor]
	observing  sync.Mutex
	observedAt time.Time
	// observationCost is how long the last one took.
	observationCost atomic.Int64
}

// New returns the inspector of a watcher, and of the xDS server and the catalog that its changes go to.
// configProblems lists what is wrong with the configuration and the files that it names.
func New(watcher *watch.Watcher, server *xds.Server, whole *merged.Catalog, configProblems func() []catalog.Problem) *Inspector {
	none := func() []explain.Certificate { return nil }
	return &Inspector{Certificates: none, watcher: watcher, xds: server, catalog: whole, configProblems: configProblems}
}

// Status reports on sources, proxies and problems. It never fails.
func (in *Inspector) Status(context.Context) (admin.Status, error) { return in.status(), nil }

func (in *Inspector) status() admin.Status {
	proxies, unapplied := in.proxies()
	return in.withOverrides(admin.Status{
		Sources: in.watcher.Sources(), Proxies: proxies, Certificates: in.Certificates(), Problems: append(in.Problems(), unapplied...),
	})
}

// Problems lists what is wrong with the configuration, the sources and the proxies, and on a server that runs with services and
// their instances. It never returns nil.
func (in *Inspector) Problems() []catalog.Problem {
	return append([]catalog.Problem{}, slices.Concat(in.configProblems(), in.watcher.Problems(), in.xds.Problems(), in.launchProblems(),
		in.verifierProblems(), in.observe().Problems)...)
}

// Digests returns a hash of each service, by which replicas are compared.
func (in *Inspector) Digests(context.Context) ([]admin.Digest, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	digests := []admin.Digest{}
	for _, service := range in.catalog.Services() {
		digest, err := service.Digest()
		if err != nil {
			return nil, err
		}
		own := slices.ContainsFunc(service.Endpoints, func(e merged.Endpoint) bool { return e.Own })
		digests = append(digests, admin.Digest{Service: service.Name.String(), Source: service.Source, Digest: digest, Own: own})
	}
	return digests, nil
}

// Render returns what a proxy would be sent.
func (in *Inspector) Render(_ context.Context, proxy catalog.ProxyIdentity) (*render.Document, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	resources, err := in.xds.Render(proxy)
	if err != nil {
		return nil, err
	}
	return render.NewDocument(resources)
}

// Survey returns the plans that are served now.
func (in *Inspector) Survey() explain.Survey { return explain.SurveyOf(in.xds) }

// Routes lists every route of every fleet.
func (in *Inspector) Routes(context.Context) ([]explain.Route, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	return in.liveFacts().Routes(), nil
}

// RoutesFor lists the routes that a request for a host would try, in order.
func (in *Inspector) RoutesFor(_ context.Context, host string) ([]explain.Route, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	return in.liveFacts().RoutesFor(host), nil
}

// PlannedRoutes lists the routes of the plans, whatever the state of their instances.
func (in *Inspector) PlannedRoutes() []explain.Route { return in.facts().PlannedRoutes() }

// Explain answers a question about a URL, a service or a call.
func (in *Inspector) Explain(_ context.Context, question explain.Question) (*explain.Answer, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	facts := in.liveFacts()
	facts.Problems, facts.Certificates = in.Problems(), in.Certificates()
	return in.noteFreeze(facts.Answer(question))
}

func (in *Inspector) facts() explain.Facts {
	services := in.catalog.Services()
	find := func(name string) (*merged.Service, error) { return findService(services, name) }
	return explain.Facts{Survey: in.Survey(), Services: services, Find: find}
}

// FindSidecar returns the registration that a proxy with this identity would be served from.
func (in *Inspector) FindSidecar(identity catalog.ProxyIdentity) (*merged.Sidecar, error) {
	key, err := in.catalog.FindSidecar(identity)
	if err != nil {
		return nil, err
	}
	for sidecar := range in.sidecars() {
		if sidecar.SidecarKey == key {
			return sidecar, nil
		}
	}
	return nil, merged.ErrNotRegistered
}

func (in *Inspector) sidecars() iter.Seq[*merged.Sidecar] {
	return func(yield func(*merged.Sidecar) bool) {
		for _, service := range in.catalog.Services() {
			for i := range service.Sidecars {
				if !yield(&service.Sidecars[i]) {
					return
				}
			}
		}
	}
}

func (in *Inspector) isReady() bool { return wakeup.IsClosed(in.xds.Ready()) }
