package ads

import (
	"slices"
	"strings"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// vote tells the cache what the client makes of its view, for each type that it has answered in full.
func (s *session) vote() {
	if s.view == nil || s.proxyless || s.keepsRouting {
		return
	}
	if s.juror == nil || !s.juror.SpeaksFor(s.view) {
		s.juror.Leave()
		s.juror = s.cache.Join(s.client, s.view)
	}
	for _, kind := range routingTypes {
		if s.juror.Judges(kind) && s.hasJudged(kind) {
			s.juror.Vote(s.view, kind, s.subs[kind].verdict())
		}
	}
}

func (s *subscription) isAnswered() bool {
	return s.requested && !s.stale && !s.sendApart && s.answered == s.sent
}

func (s *session) hasJudged(kind resource.Type) bool {
	if kind != resource.RouteTable {
		return s.subs[kind].isAnswered()
	}
	// Envoy asks for a table only once it has that table's listener.
	tables, listeners, wanted := &s.subs[kind], &s.subs[resource.Listener], s.view.Sets[kind]
	if !tables.requested {
		return len(wanted) == 0
	}
	return tables.isAnswered() && (tables.objection != "" || tables.hash == wanted.Hash() ||
		listeners.isAnswered() && listeners.objection == "" && s.routingIsAnswered())
}

func (s *subscription) verdict() (verdict cache.Verdict) {
	if verdict.Words = s.objection; verdict.Words == "" {
		return verdict
	}
	for name, e := range s.entries {
		if e.rejected {
			verdict.Names = append(verdict.Names, name)
		}
	}
	return verdict
}

// objectionIn leaves out of a rejection the listeners that could not bind, of which Envoy has one on
// each line. That is about its host, and not about what it was sent.
func objectionIn(kind resource.Type, message string) string {
	if kind == resource.Listener {
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(message)), func(line string) bool { return strings.Contains(line, bindFailure) })
		message = strings.TrimSpace(strings.Join(lines, ""))
	}
	return bounded(message)
}
