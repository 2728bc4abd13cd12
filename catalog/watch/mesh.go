package watch

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

var (
	_ mesh.Sink   = &feed{}
	_ mesh.Memory = &feed{}
)

// LastAccess implements [mesh.Memory]. It returns nil for an outdated one, which could let in callers
// who have since been denied.
func (f *feed) LastAccess() *mesh.Access {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isOutdated(time.Now()) {
		return nil
	}
	return f.reportedAccess
}

func (f *feed) UpdateAccess(access *mesh.Access) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, before := time.Now(), f.reportedAccess
	if f.isOutdated(now) {
		before = nil
	}
	if f.restored && access.Suspect != "" {
		f.firstSuspect = access.Suspect
	}
	f.intentions.review(before, access, f.brake.holdTime, now)
	f.reportedAccess, f.access = access, f.intentions.complete(access)
	f.report()
	f.problems.Set(f.source.Name()+" access", f.withSource(access.Problems))
	f.signal()
}

func (f *feed) UpdateTraffic(traffic *mesh.Traffic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nextTraffic = traffic
}

func (f *feed) latestMesh() (*mesh.Access, *mesh.Traffic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.access, f.takenTraffic
}

// issuers returns that of the rules' CA, and that of Consul, which is the only one that comes with a source.
func (s *store) issuers() mesh.Issuers {
	issuers := mesh.Issuers{mesh.BuiltIn: s.rules.issuer}
	for _, f := range s.watcher.feeds {
		if issuer, ok := f.source.(mesh.Issuer); ok {
			issuers[mesh.Consul] = issuer
		}
	}
	return issuers
}

// updateMesh takes in the state of the mesh, from the rules and from the first source that has one.
// It reports whether that has changed.
func (s *store) updateMesh() (changed bool) {
	state := mesh.State{Settings: s.rules.mesh, Plaintext: s.rules.PlaintextMesh}
	for rank, f := range s.watcher.feeds {
		state.Access, state.Traffic = f.latestMesh()
		if state.Access != nil || state.Traffic != nil {
			s.consulRank, state.Source = rank, f.source.Name()
			state.Traffic = s.servedTraffic(state.Source, state.Traffic)
			break
		}
	}
	if state == s.mesh {
		return false
	}
	hasCA := func(state mesh.State) bool { return state.Trust(mesh.Consul).Domain != "" }
	if (state.Access == nil) != (s.mesh.Access == nil) || hasCA(state) != hasCA(s.mesh) {
		s.touchAll()
	}
	changed, s.mesh = !reflect.DeepEqual(state, s.mesh), state
	return changed
}

// reportDefaultPolicy reports that Consul's default policy is not known for sure, if that is the one in force.
func (s *store) reportDefaultPolicy() {
	var problems []catalog.Problem
	if access := s.mesh.Access; access != nil && access.DefaultProblem != nil && s.mesh.Default == "" && !s.mesh.Plaintext {
		problems = s.watcher.feeds[s.consulRank].withSource([]catalog.Problem{*access.DefaultProblem})
	}
	s.watcher.sourceProblems.Set("default policy", problems)
}

// reportIdleIngresses reports Consul's ingress entries that name no fleet and no registered gateway. It is silent
// on a server with no fleets, which the entries are not meant for.
func (s *store) reportIdleIngresses() {
	var problems []catalog.Problem
	if s.mesh.Traffic != nil && len(s.rules.Fleets) > 0 {
		for name := range s.mesh.Traffic.Ingresses {
			registered := s.registered[s.consulRank][catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name}]
			isRegistered := registered != nil && slices.ContainsFunc(registered.Proxies, func(p catalog.Proxy) bool { return p.Gateway != nil })
			if !isRegistered && !slices.ContainsFunc(s.rules.Fleets, func(f assemble.Fleet) bool { return f.Name == name }) {
				problems = append(problems, problem.Error(problem.IngressGateway(name), s.watcher.sourceNames[s.consulRank],
					"no fleet has its name, and no gateway is registered under it",
					"start such a gateway, define a fleet of that name, or delete the entry; until then Muster serves none of its routes"))
			}
		}
	}
	s.watcher.sourceProblems.Set("ingress entries", problems)
}

// heldIntentions are the intentions that a suspect answer of Consul lacked, and that stay in force for the hold time.
type heldIntentions struct {
	byDestination map[string][]mesh.Intention
	until         time.Time
}

// review holds what a suspect answer lacks. An intention that is written again, with either verdict,
// is held no longer. The hold time is negative if the brake is off.
func (h *heldIntentions) review(before, after *mesh.Access, holdTime time.Duration, now time.Time) {
	candidates := h.byDestination
	if holdTime >= 0 && after.Suspect != "" && before != nil {
		candidates = h.complete(before).Intentions
		if len(h.byDestination) == 0 {
			h.until = now.Add(holdTime)
		}
	}
	h.byDestination = map[string][]mesh.Intention{}
	for destination, list := range candidates {
		for _, intention := range list {
			sameSource := func(other mesh.Intention) bool { return other.Source == intention.Source }
			if !slices.ContainsFunc(after.Intentions[destination], sameSource) {
				h.byDestination[destination] = append(h.byDestination[destination], intention)
			}
		}
	}
}

// complete returns what Consul reported, with the held intentions added.
func (h *heldIntentions) complete(reported *mesh.Access) *mesh.Access {
	if len(h.byDestination) == 0 {
		return reported
	}
	whole := *reported
	whole.Intentions = maps.Clone(h.byDestination)
	for destination, list := range reported.Intentions {
		list = slices.Concat(list, h.byDestination[destination])
		slices.SortFunc(list, func(x, y mesh.Intention) int { return cmp.Compare(x.Source, y.Source) })
		whole.Intentions[destination] = list
	}
	return &whole
}

func (h *heldIntentions) addTo(summary *holdSummary) {
	for _, list := range h.byDestination {
		summary.add(len(list), catalog.ProblemRemovalsHeld, "intentions vanished as Consul was rebuilt or restored", h.until)
	}
}
