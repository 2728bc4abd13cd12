package watch

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
)

type nameSet map[catalog.ServiceName]bool

// store assembles the services that a change touched, and keeps what it has published.
type store struct {
	// mu guards all but changedHosts.
	mu      sync.Mutex
	watcher *Watcher
	rules   *compiledRules
	names   *dns.Cache

	// registered has one map for each source, in order.
	registered []serviceMap
	// blind says of each source whether it has lost sight of most of its instances.
	blind    []bool
	unseenAt unseenAddresses
	// dirty are the services to assemble again.
	dirty nameSet
	// hostsOf has the host names that each service uses, and usersOf is its inverse.
	hostsOf map[catalog.ServiceName][]string
	usersOf map[string]nameSet
	// unresolved are the services that wait for the first answer on a host name.
	unresolved nameSet
	// published has each service as the last change left it, and unpublished what differs since: nil for one that is gone.
	published   map[catalog.ServiceName]*merged.Service
	unpublished map[catalog.ServiceName]*merged.Service
	// started says that the first change has been published.
	started bool
	// filesChanged says that the change being made has news from a source of local files.
	filesChanged bool
	// departures has the time at which each departed service is to be forgotten.
	departures map[catalog.ServiceName]time.Time
	// vacant are the departed services that keep their routes. None is added just after a release.
	vacant       nameSet
	justReleased bool
	// proxiesLost are the services that stay in the mesh though they have lost their proxies.
	proxiesLost nameSet
	// foreignPast are the services whose last value, during one change, is of another catalog and so does not count.
	foreignPast nameSet
	// savedPast has what the saved state knows of each service, until the first change.
	savedPast    map[catalog.ServiceName]*merged.Service
	staleSources merged.StaleSources
	mesh         mesh.State
	// consulRank is the index of the source that the mesh is from.
	consulRank int
	// overrides are those that were last published. frozen is nil but during a freeze, and frozenService is then the frozen
	// form of the service that is being assembled.
	overrides     override.State
	frozen        *frozenCatalog
	frozenService *merged.Service

	hostsMu      sync.Mutex
	changedHosts []string
}

func newStore(w *Watcher) *store {
	s := &store{
		watcher:     w,
		rules:       &compiledRules{},
		blind:       make([]bool, len(w.feeds)),
		unseenAt:    unseenAddresses{users: map[catalog.Address][]addressUser{}},
		dirty:       nameSet{},
		hostsOf:     map[catalog.ServiceName][]string{},
		usersOf:     map[string]nameSet{},
		unresolved:  nameSet{},
		proxiesLost: nameSet{},
		vacant:      nameSet{},
		foreignPast: nameSet{},
		savedPast:   map[catalog.ServiceName]*merged.Service{},
		departures:  map[catalog.ServiceName]time.Time{},
		published:   map[catalog.ServiceName]*merged.Service{},
		unpublished: map[catalog.ServiceName]*merged.Service{},
	}
	lookup := func(ctx context.Context, network, host string) ([]netip.Addr, error) {
		return w.lookup(ctx, network, host)
	}
	s.names = dns.NewCache(lookup, cmp.Or(w.options.DNSRefresh, defaultDNSRefresh), s.hostChanged)
	for range w.feeds {
		s.registered = append(s.registered, serviceMap{})
	}
	return s
}

// nextChange takes in all news, and returns a change if there is one to publish.
func (s *store) nextChange(ctx context.Context) (merged.Contents, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// This is read first, so a source may count as stale for one change too long, but never as fresh before its content comes.
	staleSources := s.watcher.staleSources()
	rules := s.collectWholeEdit()
	for _, f := range s.watcher.feeds {
		s.forgetPast(f.takeForeign())
	}
	fleetsChanged := !s.started || rules != s.rules && !reflect.DeepEqual(rules.gateways, s.rules.gateways)
	issuersChanged := !s.started || rules.issuer != s.rules.issuer
	s.touchDrained(s.rules.drains, rules.drains)
	s.useRules(rules)
	s.followFreeze()
	meshChanged := s.updateMesh() || !s.started
	s.reportDefaultPolicy()
	s.expire(time.Now())
	s.reassembleDirty(ctx)
	s.reportIdleIngresses()
	// A restart must not take from proxies the addresses that DNS is about to confirm.
	if !s.started && len(s.unresolved) > 0 {
		return merged.Contents{}, false
	}
	s.saveFrozen()
	overrides := s.takeOverrides()
	if len(s.unpublished) == 0 && overrides == nil && !meshChanged && !fleetsChanged && !issuersChanged && maps.Equal(staleSources, s.staleSources) {
		return merged.Contents{}, false
	}
	change := merged.Contents{Overrides: overrides}
	if !s.started {
		change.History, change.Nodes, change.Registrations = s.watcher.history, s.watcher.nodes, s.watcher.registrations
		change.AllNodes = func() [][]catalog.Node { return lists.Map(s.watcher.sourceNames, s.watcher.nodes) }
	}
	change.Services = s.takeUnpublished()
	if fleetsChanged {
		change.Fleets = new(rules.gateways)
	}
	if issuersChanged {
		change.Issuers = s.issuers()
	}
	if meshChanged {
		change.Mesh = new(s.mesh)
	}
	if !maps.Equal(staleSources, s.staleSources) {
		change.StaleSources, s.staleSources = &staleSources, staleSources
	}
	return change, true
}

func (s *store) reassembleDirty(ctx context.Context) {
	// Pools go first, so that their members' names see what was noted of them.
	for _, pools := range []bool{true, false} {
		for name := range s.dirty {
			if (s.rules.pools[name] != nil) == pools {
				s.reassemble(ctx, name)
			}
		}
	}
	s.dirty, s.justReleased = nameSet{}, false
	clear(s.foreignPast)
}

// takeUnpublished returns the services that have changed, and records them as published.
func (s *store) takeUnpublished() map[catalog.ServiceName]*merged.Service {
	changed := s.unpublished
	s.started, s.savedPast, s.unpublished = true, nil, map[catalog.ServiceName]*merged.Service{}
	for name, service := range changed {
		if service == nil {
			delete(s.published, name)
			s.watcher.serviceProblems.Set(name, nil)
		} else {
			s.published[name] = service
			s.watcher.serviceProblems.Set(name, service.Problems)
		}
	}
	return changed
}

// useRules takes rules into use. If they assemble services differently, it marks every name that the old or
// the new ones could give a service.
func (s *store) useRules(rules *compiledRules) {
	if rules == s.rules || rules.assemblesLike(s.rules) {
		s.rules = rules
		return
	}
	for _, each := range []*compiledRules{s.rules, rules} {
		for _, pool := range each.pools {
			s.touchPool(pool)
			if rules.pools[pool.name] == nil {
				s.watcher.poolProblems.Set(pool.name, nil)
			}
		}
	}
	s.rules = rules
	s.touchAll()
}

func (s *store) touchAll() {
	for rank, services := range s.registered {
		for name := range services {
			s.touch(registration{rank, name})
		}
	}
}

// touch marks a source's service for assembly, with any pool that it is in.
func (s *store) touch(changed registration) {
	s.dirty[changed.name] = true
	if pool := s.rules.poolOf[changed]; pool != nil {
		s.touchPool(pool)
	}
}

func (s *store) touchName(name catalog.ServiceName) {
	s.dirty[name] = true
	if pool := s.rules.pools[name]; pool != nil {
		s.touchPool(pool)
	}
}

func (s *store) touchPool(pool *pool) {
	s.dirty[pool.name] = true
	for _, member := range pool.members {
		s.dirty[member.name] = true
	}
}

// takeServices takes the services that have changed from each feed.
func (s *store) takeServices() {
	for i, f := range s.watcher.feeds {
		changed, blind := f.take()
		s.blind[i] = blind
		s.filesChanged = s.filesChanged || len(changed) > 0 && f.rescan.Load() != nil
		for name, service := range changed {
			s.touch(registration{i, name})
			s.unseenAt.replace(registration{i, name}, s.registered[i][name], service)
			if service == nil {
				delete(s.registered[i], name)
			} else {
				s.registered[i][name] = service
			}
		}
	}
}

// collect takes in the news of the sources and of DNS. Giving up a member whose address another has
// been given is more news, so it repeats until there is none.
func (s *store) collect() {
	for again := true; again; {
		s.takeServices()
		reassigned := s.unseenAt.search(s.registered, !s.started, s.dialledHosts)
		for at, keys := range reassigned {
			s.watcher.feeds[at.rank].dropUnseen(at.name, keys)
		}
		again = len(reassigned) > 0
	}
	s.touchChangedHosts()
}

// reassemble builds one service anew, and keeps it for the next change if it differs from the published one.
func (s *store) reassemble(ctx context.Context, name catalog.ServiceName) {
	var hosts []string
	delete(s.unresolved, name)
	resolve := func(host string) dns.Answer {
		hosts = append(hosts, host)
		answer := s.names.Answer(ctx, host)
		if answer.Pending() {
			s.unresolved[name] = true
		}
		return answer
	}
	if pool := s.rules.pools[name]; pool != nil {
		s.watcher.poolProblems.Set(name, s.poolProblems(pool))
	}
	service, hadProxies := s.assembleServed(name, resolve)
	s.recordHosts(name, hosts)
	service = s.addPast(name, service, hadProxies)

	// A move to a new host name would otherwise leave the service empty for one lookup.
	emptied := s.unresolved[name] && s.published[name] != nil && !slices.ContainsFunc(service.Endpoints, merged.Endpoint.Serving)
	if emptied || service.Equal(s.published[name]) {
		delete(s.unpublished, name)
	} else {
		s.unpublished[name] = service
	}
}
