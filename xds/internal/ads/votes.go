package ads

import (
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
)

// vote casts the client's vote on its view, for each type that it has answered in full.
func (s *session) vote() {
	if s.view == nil || s.keepsRouting {
		return
	}
	s.joinVoters(s.view)
	for _, kind := range s.client.Kind().VotesOn {
		if s.hasRepliedTo(kind) {
			s.voter.Cast(&s.view.Candidate, kind, s.subs[kind].voteOn(s.view.Sets[kind]))
		}
	}
}

// joinVoters makes the client a voter, if its kind votes. It moves a sidecar that has turned out to be another service's.
func (s *session) joinVoters(view *cache.View) {
	if join := s.client.Kind().Join; join != nil && (s.voter == nil || s.votesFor != view.Sidecar.Service) {
		s.leaveVoters()
		s.voter, s.votesFor = join(s.cache, s.client, view, s.resumed), view.Sidecar.Service
	}
}

func (s *session) leaveVoters() {
	if s.voter != nil {
		s.voter.Leave()
	}
}

// isAnswered reports whether the client has replied to all of a type, and nothing more of it is due.
func (s *subscription) isAnswered() bool {
	return s.requested && !s.dirty && !s.resendSingly && s.lastAnswered == s.lastSent
}

// hasRepliedTo reports whether the client has said all that it will of one type of its view.
func (s *session) hasRepliedTo(kind resource.Type) bool {
	if kind != resource.RouteTable {
		return s.subs[kind].isAnswered()
	}
	// Envoy asks for a table only once it has that table's listener.
	tables, listeners, wanted := &s.subs[kind], &s.subs[resource.Listener], s.view.Sets[kind]
	if !tables.requested {
		return len(wanted) == 0
	}
	// A table that is rejected with no message has passed a dry run.
	return tables.isAnswered() && (tables.hash == wanted.Hash() || tables.hasRejected() ||
		listeners.isAnswered() && listeners.contentNACK == "" && s.routingIsAnswered())
}

// voteOn turns the client's replies into a vote on a set.
func (s *subscription) voteOn(set resource.Set) quarantine.Vote {
	if s.contentNACK == "" {
		return quarantine.Vote{}
	}
	vote := quarantine.Vote{NACKMessage: s.contentNACK}
	blamesAny, blamesSet := false, false
	for e := range s.rejected {
		vote.Names = append(vote.Names, e.name)
		if s.contentNACK.Blames(e.name) {
			blamesAny, blamesSet = true, blamesSet || set.Find(e.name) != nil
		}
	}
	// A cluster on its way out may be why the response was rejected.
	if blamesAny && !blamesSet {
		return quarantine.Vote{}
	}
	return vote
}
