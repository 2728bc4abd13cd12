package watch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// resolver returns what is known of a host name.
type resolver func(host string) dns.Answer

// assemble builds the service that owns a name: the pool of that name, else the first source's that
// is in no pool, else the pool with a member of that name. It returns nil if there is none.
func (s *store) assemble(name catalog.ServiceName, resolve resolver) *merged.Service {
	if pool := s.rules.pools[name]; pool != nil {
		return s.assemblePool(pool, resolve)
	}
	if unpooled := s.unpooled(name, resolve); len(unpooled) > 0 {
		service := assemble.Service(unpooled[0], s.rules.Rules)
		for _, ignored := range unpooled[1:] {
			service.Displaced = append(service.Displaced, mesh.ServiceIdentity(mesh.BuiltIn, ignored.Source, name))
			service.Problems = append(service.Problems, clash(ignored,
				fmt.Sprintf("source %s has a service of this name too, and comes first", service.Source), "rename one of them, or make them a pool"))
		}
		return service
	}
	if pool := s.rules.aliased(name, len(s.registered)); pool != nil {
		if whole := s.assemblePool(pool, resolve); whole != nil {
			return &merged.Service{
				Name: name, Source: whole.Source, PooledFrom: whole.PooledFrom, Alias: true,
				Protocol: whole.Protocol, Meshed: whole.Meshed, Identities: whole.Identities, Check: whole.Check, Endpoints: whole.Endpoints,
				MeshAddresses: whole.MeshAddresses,
				Balancing:     whole.Balancing,
			}
		}
	}
	return nil
}

// unpooled returns the services of one name that are in no pool, in the order of their sources.
func (s *store) unpooled(name catalog.ServiceName, resolve resolver) (inputs []assemble.Input) {
	for rank, services := range s.registered {
		if at := (registration{rank, name}); services[name] != nil && s.rules.poolOf[at] == nil {
			inputs = append(inputs, s.input(at, resolve))
		}
	}
	return inputs
}

func (s *store) input(at registration, resolve resolver) assemble.Input {
	lostProxies := s.proxiesLost[at.name]
	if pool := s.rules.poolOf[at]; pool != nil {
		lostProxies = s.proxiesLost[pool.name]
	}
	inConsul := s.mesh.Access != nil && at.rank == s.consulRank
	return assemble.Input{
		Service: s.registered[at.rank][at.name], Source: s.watcher.sourceNames[at.rank], SourceRank: at.rank, Resolve: resolve,
		HasIntentions: inConsul, ConsulCA: inConsul && s.mesh.Access.Trust.Domain != "", LostProxies: lostProxies, Blind: s.blind[at.rank],
		Drains: s.rules.drains, Frozen: s.frozenService,
	}
}

// assemblePool builds a pool, or returns nil if no member is registered. Its rank comes from its configured
// members, so that no route moves when one goes.
func (s *store) assemblePool(pool *pool, resolve resolver) *merged.Service {
	var parts []assemble.Part
	var sources []string
	rank := len(s.registered)
	for _, member := range pool.members {
		rank = min(rank, member.rank)
		sources = lists.AppendNew(sources, member.source)
		if input := s.input(member.registration, resolve); input.Service != nil {
			parts = append(parts, assemble.Part{Input: input, Share: member.share, Priority: member.priority})
		}
	}
	if len(parts) == 0 {
		return nil
	}
	service := assemble.Pool(pool.name, strings.Join(sources, "+"), rank, parts, s.rules.Rules)
	service.PooledFrom = sources
	return service
}

// poolProblems reports a pool's missing members, and the services that have its name and are not among them.
func (s *store) poolProblems(pool *pool) (problems []catalog.Problem) {
	for _, member := range pool.members {
		// At either end of a move, the member with share 0 is expected to be missing.
		if s.registered[member.rank][member.name] == nil && !member.idle() {
			problems = append(problems, problem.Error(problem.Service(pool.name), member.source,
				fmt.Sprintf("its member %s is not registered", member.name),
				"register it, or correct its name in the pool; until then the other members get its traffic"))
		}
	}
	for _, ignored := range s.unpooled(pool.name, nil) {
		problems = append(problems,
			clash(ignored, "a pool has this name, and does not list this source's service", "add it to the pool, or rename it"))
	}
	return problems
}

// clash is the problem of a service that is ignored because another has its name.
func clash(ignored assemble.Input, cause, fix string) catalog.Problem {
	return problem.Error(problem.Service(ignored.Service.Name), ignored.Source, cause,
		fmt.Sprintf("%s; until then the one from %s is ignored", fix, ignored.Source))
}

// hostChanged is called by the DNS cache, from a goroutine of its own.
func (s *store) hostChanged(host string) {
	s.hostsMu.Lock()
	s.changedHosts = append(s.changedHosts, host)
	s.hostsMu.Unlock()
	s.watcher.signal()
}

func (s *store) touchChangedHosts() {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	for _, host := range s.changedHosts {
		for name := range s.usersOf[host] {
			s.dirty[name] = true
		}
	}
	s.changedHosts = nil
}

// recordHosts replaces the host names that a service uses, so that a new DNS answer reassembles only its users.
// It stops resolving those that none uses any more.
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
		delete(s.usersOf[host], name)
		if len(s.usersOf[host]) == 0 {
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
