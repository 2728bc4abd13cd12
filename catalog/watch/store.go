package watch

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/internal/mesh"
)

type nameSet map[catalog.ServiceName]bool

// store assembles the services that a change touched, and keeps what it has published.
// One goroutine owns it; only hostChanged is called from others.
type store struct {
	watcher *Watcher
	rules   *rulebook
	names   *dns.Cache

	// registered has one map for each source, in order.
	registered []map[catalog.ServiceName]*catalog.Service
	dirty      nameSet
	hostsOf    map[catalog.ServiceName][]string
	usersOf    map[string]nameSet
	// unresolved are the services that wait for the first answer on a host name.
	unresolved  nameSet
	published   map[catalog.ServiceName]*merged.Service
	unpublished map[catalog.ServiceName]*merged.Service
	started     bool
	// departures has the time at which each departed service is to be forgotten.
	departures map[catalog.ServiceName]time.Time
	// unmeshed has the time until which each service that lost its proxies stays in the mesh.
	unmeshed   map[catalog.ServiceName]time.Time
	mesh       mesh.State
	consulRank int

	mu           sync.Mutex
	changedHosts []string
}

func newStore(w *Watcher) *store {
	s := &store{
		watcher:     w,
		rules:       &rulebook{},
		dirty:       nameSet{},
		hostsOf:     map[catalog.ServiceName][]string{},
		usersOf:     map[string]nameSet{},
		unresolved:  nameSet{},
		unmeshed:    map[catalog.ServiceName]time.Time{},
		departures:  map[catalog.ServiceName]time.Time{},
		published:   map[catalog.ServiceName]*merged.Service{},
		unpublished: map[catalog.ServiceName]*merged.Service{},
	}
	s.names = dns.NewCache(w.lookup, cmp.Or(w.options.DNSRefresh, defaultDNSRefresh), s.hostChanged)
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
	if allReady := s.collect(); !allReady {
		return Change{}, false
	}
	s.adopt(s.watcher.rules.Load())
	meshChanged := s.followMesh() || !s.started
	s.reportIdleIngresses()
	s.expire(time.Now())
	// Pools go first, so that their members' names see what was noted of them.
	for _, pools := range []bool{true, false} {
		for name := range s.dirty {
			if (s.rules.pools[name] != nil) == pools {
				s.reassemble(ctx, name)
			}
		}
	}
	s.dirty = nameSet{}
	// A restart must not take from proxies the addresses that DNS is about to confirm.
	if !s.started && len(s.unresolved) > 0 || s.started && len(s.unpublished) == 0 && !meshChanged {
		return Change{}, false
	}
	changed := s.unpublished
	s.started, s.unpublished = true, map[catalog.ServiceName]*merged.Service{}
	for name, service := range changed {
		if service == nil {
			delete(s.published, name)
			s.watcher.serviceProblems.Set(name, nil)
		} else {
			s.published[name] = service
			s.watcher.serviceProblems.Set(name, service.Problems)
		}
	}
	if !meshChanged {
		return merged.NewChange(changed), true
	}
	return merged.WithMesh(merged.NewChange(changed), s.mesh), true
}

// adopt marks every name that the old rules or the new ones could give a service.
func (s *store) adopt(rules *rulebook) {
	if rules == s.rules {
		return
	}
	for _, book := range []*rulebook{s.rules, rules} {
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

func (s *store) touchPool(pool *pool) {
	s.dirty[pool.name] = true
	for _, member := range pool.members {
		s.dirty[member.name] = true
	}
}

func (s *store) collect() (allReady bool) {
	allReady = true
	for i, f := range s.watcher.feeds {
		changed, ready := f.take()
		allReady = allReady && ready
		for name, service := range changed {
			s.touch(registration{i, name})
			if service == nil {
				delete(s.registered[i], name)
			} else {
				s.registered[i][name] = service
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, host := range s.changedHosts {
		for name := range s.usersOf[host] {
			s.dirty[name] = true
		}
	}
	s.changedHosts = nil
	return allReady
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
	service := s.assemble(name, resolve)
	if s.losesProxies(name, service) {
		service = s.assemble(name, resolve)
	}
	s.recordHosts(name, hosts)
	service = s.remember(name, service)

	// A move to a new host name would otherwise leave the service empty for one lookup.
	emptied := s.unresolved[name] && s.published[name] != nil && !slices.ContainsFunc(service.Endpoints, serving)
	if emptied || reflect.DeepEqual(service, s.published[name]) {
		delete(s.unpublished, name)
	} else {
		s.unpublished[name] = service
	}
}

func serving(endpoint merged.Endpoint) bool { return len(endpoint.Dial) > 0 }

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
