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
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

type nameSet map[catalog.ServiceName]bool

// store assembles the services that a change touched, and keeps what it has published.
type store struct {
	// owner guards all but changedHosts.
	owner   sync.Mutex
	watcher *Watcher
	rules   *compiledRules
	names   *dns.Cache

	// registered has one map for each source, in order.
	registered []map[catalog.ServiceName]*catalog.Service
	// blind says of each source whether it has lost sight of most of its instances.
	blind    []bool
	unseenAt unseenAddresses
	dirty    nameSet
	hostsOf  map[catalog.ServiceName][]string
	usersOf  map[string]nameSet
	// unresolved are the services that wait for the first answer on a host name.
	unresolved  nameSet
	published   map[catalog.ServiceName]*merged.Service
	unpublished map[catalog.ServiceName]*merged.Service
	started     bool
	// filesChanged says that the change being made has news from a source of local files.
	filesChanged bool
	// departures has the time at which each departed service is to be forgotten.
	departures map[catalog.ServiceName]time.Time
	// vacant are the departed services that keep their routes. None is added just after a release.
	vacant       nameSet
	justReleased bool
	// unmeshed are the services that stay in the mesh though they have lost their proxies.
	unmeshed nameSet
	// pastless are the services whose past, during one change, is that of another catalog.
	pastless nameSet
	// inherited is the past of the saved state's services, until the first change.
	inherited  map[catalog.ServiceName]*merged.Service
	doubts     merged.Doubts
	mesh       mesh.State
	consulRank int

	mu           sync.Mutex
	changedHosts []string
}

func newStore(w *Watcher) *store {
	s := &store{
		watcher:     w,
		rules:       &compiledRules{},
		blind:       make([]bool, len(w.feeds)),
		unseenAt:    unseenAddresses{holders: map[catalog.Address][]addressHolder{}},
		dirty:       nameSet{},
		hostsOf:     map[catalog.ServiceName][]string{},
		usersOf:     map[string]nameSet{},
		unresolved:  nameSet{},
		unmeshed:    nameSet{},
		vacant:      nameSet{},
		pastless:    nameSet{},
		inherited:   map[catalog.ServiceName]*merged.Service{},
		departures:  map[catalog.ServiceName]time.Time{},
		published:   map[catalog.ServiceName]*merged.Service{},
		unpublished: map[catalog.ServiceName]*merged.Service{},
	}
	lookup := func(ctx context.Context, network, host string) ([]netip.Addr, error) {
		return w.lookup(ctx, network, host)
	}
	s.names = dns.NewCache(lookup, cmp.Or(w.options.DNSRefresh, defaultDNSRefresh), s.hostChanged)
	for range w.feeds {
		s.registered = append(s.registered, map[catalog.ServiceName]*catalog.Service{})
	}
	return s
}

func (s *store) hostChanged(host string) {
	s.mu.Lock()
	s.changedHosts = append(s.changedHosts, host)
	s.mu.Unlock()
	s.watcher.signal()
}

// advance takes in all news, and returns a change if there is one to publish.
func (s *store) advance(ctx context.Context) (Change, bool) {
	s.owner.Lock()
	defer s.owner.Unlock()
	// Taken first, a doubt may outlast its cause by one change, but never ends before the content comes.
	doubts := s.watcher.doubts()
	rules := s.collectWholeEdit()
	for _, f := range s.watcher.feeds {
		s.forgetPast(f.takeForeign())
	}
	fleetsChanged := !s.started || rules != s.rules && !reflect.DeepEqual(rules.gateways, s.rules.gateways)
	issuersChanged := !s.started || rules.issuer != s.rules.issuer
	s.adopt(rules)
	meshChanged := s.followMesh() || !s.started
	s.reportIdleIngresses()
	s.reportDefaultPolicy()
	s.expire(time.Now())
	// Pools go first, so that their members' names see what was noted of them.
	for _, pools := range []bool{true, false} {
		for name := range s.dirty {
			if (s.rules.pools[name] != nil) == pools {
				s.reassemble(ctx, name)
			}
		}
	}
	s.dirty, s.justReleased = nameSet{}, false
	clear(s.pastless)
	// A restart must not take from proxies the addresses that DNS is about to confirm.
	if !s.started && len(s.unresolved) > 0 {
		return Change{}, false
	}
	if len(s.unpublished) == 0 && !meshChanged && !fleetsChanged && !issuersChanged && maps.Equal(doubts, s.doubts) {
		return Change{}, false
	}
	changed := s.unpublished
	s.started, s.inherited, s.unpublished = true, nil, map[catalog.ServiceName]*merged.Service{}
	for name, service := range changed {
		if service == nil {
			delete(s.published, name)
			s.watcher.serviceProblems.Set(name, nil)
		} else {
			s.published[name] = service
			s.watcher.serviceProblems.Set(name, service.Problems)
		}
	}
	change := merged.NewChange(changed)
	if fleetsChanged {
		change = merged.WithFleets(change, rules.gateways)
	}
	if issuersChanged {
		change = merged.WithIssuers(change, s.issuers())
	}
	if meshChanged {
		change = merged.WithMesh(change, s.mesh)
	}
	if !maps.Equal(doubts, s.doubts) {
		change, s.doubts = merged.WithDoubts(change, doubts), doubts
	}
	return change, true
}

// adopt marks every name that the old rules or the new ones could give a service.
func (s *store) adopt(rules *compiledRules) {
	if rules == s.rules || rules.assemblesLike(s.rules) {
		s.rules = rules
		return
	}
	for _, book := range []*compiledRules{s.rules, rules} {
		for _, pool := range book.pools {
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

func (s *store) collect() {
	for again := true; again; {
		s.takeServices()
		reassigned := s.unseenAt.search(s.registered, !s.started, s.dialledHosts)
		for at, keys := range reassigned {
			s.watcher.feeds[at.rank].abandon(at.name, keys)
		}
		again = len(reassigned) > 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, host := range s.changedHosts {
		for name := range s.usersOf[host] {
			s.dirty[name] = true
		}
	}
	s.changedHosts = nil
}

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
	service, hadProxies := s.assembleInMesh(name, resolve)
	s.recordHosts(name, hosts)
	service = s.remember(name, service, hadProxies)

	// A move to a new host name would otherwise leave the service empty for one lookup.
	emptied := s.unresolved[name] && s.published[name] != nil && !slices.ContainsFunc(service.Endpoints, merged.Endpoint.Serving)
	if emptied || service.Equal(s.published[name]) {
		delete(s.unpublished, name)
	} else {
		s.unpublished[name] = service
	}
}

func (s *store) recordHosts(name catalog.ServiceName, hosts []string) {
	slices.Sort(hosts)
	for _, host := range hosts {
		if s.usersOf[host] == nil {
			s.usersOf[host] = nameSet{}
		}
		s.usersOf[host][name] = true
	}
	for _, host := range s.hostsOf[name] {
		if _, kept := slices.BinarySearch(hosts, host); kept {
			continue
		}
		if delete(s.usersOf[host], name); len(s.usersOf[host]) == 0 {
			delete(s.usersOf, host)
			s.names.Forget(host)
		}
	}
	if len(hosts) == 0 {
		delete(s.hostsOf, name)
	} else {
		s.hostsOf[name] = slices.Compact(hosts)
	}
}
