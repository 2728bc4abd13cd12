package problem

import (
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
)

// rewordInterval is how often at most a new cause of one outage is logged.
const rewordInterval = time.Minute

// Log keeps the current problems by their owner, and logs each when it begins and ends. It is safe for concurrent use.
type Log[Owner comparable] struct {
	logger *zap.Logger
	// incidentOf strips a problem of what may change while it goes on. Problems for which it is equal are logged as one.
	incidentOf func(catalog.Problem) catalog.Problem

	mu      sync.Mutex
	byOwner map[Owner][]catalog.Problem
	// owners counts how many owners have each current problem.
	owners    map[catalog.Problem]int
	incidents map[catalog.Problem]*incident
}

// incident is a group of current problems that are logged as one.
type incident struct {
	// count is how many times owners have one of them.
	count    int
	logged   catalog.Problem
	loggedAt time.Time
}

// NewLog returns an empty log.
func NewLog[Owner comparable](logger *zap.Logger) *Log[Owner] {
	return &Log[Owner]{
		logger:     logger,
		incidentOf: func(p catalog.Problem) catalog.Problem { return p },
		byOwner:    map[Owner][]catalog.Problem{},
		owners:     map[catalog.Problem]int{},
		incidents:  map[catalog.Problem]*incident{},
	}
}

// NewOutageLog returns a log for problems that quote the error of the latest attempt. Those that differ only in
// their cause, severity or deadline begin and end as one, since one outage gives many errors by turns.
func NewOutageLog[Owner comparable](logger *zap.Logger) *Log[Owner] {
	l := NewLog[Owner](logger)
	l.incidentOf = func(p catalog.Problem) catalog.Problem {
		if !p.Until.IsZero() {
			p.Fix = "" // It quotes the deadline.
		}
		return catalog.Problem{Subject: p.Subject, Source: p.Source, Kind: p.Kind, Fix: p.Fix}
	}
	return l
}

// Set replaces the problems of one owner.
func (l *Log[Owner]) Set(owner Owner, problems []catalog.Problem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range problems {
		l.add(p)
	}
	for _, p := range l.byOwner[owner] {
		l.remove(p)
	}
	if len(problems) == 0 {
		delete(l.byOwner, owner)
	} else {
		l.byOwner[owner] = problems
	}
	for _, p := range problems {
		if in := l.incidents[l.incidentOf(p)]; l.owners[in.logged] == 0 && time.Since(in.loggedAt) >= rewordInterval {
			l.warn("problem changed", in, p)
		}
	}
}

func (l *Log[Owner]) add(p catalog.Problem) {
	key := l.incidentOf(p)
	if l.incidents[key] == nil {
		l.incidents[key] = &incident{}
		l.warn("problem", l.incidents[key], p)
	}
	l.incidents[key].count++
	l.owners[p]++
}

func (l *Log[Owner]) remove(p catalog.Problem) {
	key := l.incidentOf(p)
	in := l.incidents[key]
	in.count--
	l.owners[p]--
	if l.owners[p] == 0 {
		delete(l.owners, p)
	}
	if in.count == 0 {
		delete(l.incidents, key)
		l.logger.Info("problem ended", fields(in.logged)...)
	}
}

func (l *Log[Owner]) warn(message string, in *incident, p catalog.Problem) {
	in.logged, in.loggedAt = p, time.Now()
	l.logger.Warn(message, append(fields(p), zap.String("fix", p.Fix), zap.Stringer("severity", p.Severity))...)
}

// All returns the distinct current problems, sorted. It never returns nil.
func (l *Log[Owner]) All() []catalog.Problem {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := slices.AppendSeq(make([]catalog.Problem, 0, len(l.owners)), maps.Keys(l.owners))
	slices.SortFunc(all, Compare)
	return all
}

func fields(p catalog.Problem) []zap.Field {
	return []zap.Field{zap.String("subject", p.Subject), zap.String("source", p.Source), zap.String("cause", p.Cause)}
}
