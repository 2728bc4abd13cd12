// Package problem keeps the current problems, and logs each once when it appears or ends.
package problem

import (
	"cmp"
	"regexp"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
)

// Log holds problems by their owner. It is safe for concurrent use.
type Log[Owner comparable] struct {
	logger *zap.Logger

	mu      sync.Mutex
	byOwner map[Owner][]catalog.Problem
	owners  map[catalog.Problem]int
	// outages is nil but in a log from [NewOutageLog].
	outages map[outageKey]*outage
}

// rewordInterval is how often at most a new cause of one outage is logged.
const rewordInterval = time.Minute

// outageKey is what the problems of one outage have in common.
type outageKey struct{ subject, source, fix string }

// deadline matches a time in a fix, which moves while the outage goes on.
var deadline = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z`)

func outageOf(problem catalog.Problem) outageKey {
	return outageKey{problem.Subject, problem.Source, deadline.ReplaceAllString(problem.Fix, "")}
}

type outage struct {
	// wordings counts its current problems.
	wordings int
	logged   catalog.Problem
	loggedAt time.Time
}

// NewOutageLog returns a log for problems that quote the error of the latest attempt. Those that
// differ only in their cause or in a deadline begin and end as one, since one outage gives many errors by turns.
func NewOutageLog[Owner comparable](logger *zap.Logger) *Log[Owner] {
	l := NewLog[Owner](logger)
	l.outages = map[outageKey]*outage{}
	return l
}

// NewLog returns an empty log.
func NewLog[Owner comparable](logger *zap.Logger) *Log[Owner] {
	return &Log[Owner]{
		logger:  logger,
		byOwner: map[Owner][]catalog.Problem{},
		owners:  map[catalog.Problem]int{},
	}
}

// Set replaces the problems of one owner.
func (l *Log[Owner]) Set(owner Owner, problems []catalog.Problem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, problem := range problems {
		if l.owners[problem]++; l.owners[problem] == 1 {
			l.logBegun(problem)
		}
	}
	for _, problem := range l.byOwner[owner] {
		if l.owners[problem]--; l.owners[problem] == 0 {
			delete(l.owners, problem)
			l.logEnded(problem)
		}
	}
	if len(problems) == 0 {
		delete(l.byOwner, owner)
	} else {
		l.byOwner[owner] = problems
	}
	for _, problem := range problems {
		l.logReworded(problem)
	}
}

// outage is nil in a log that is not of outages.
func (l *Log[Owner]) outage(problem catalog.Problem) *outage {
	if l.outages == nil {
		return nil
	}
	return l.outages[outageOf(problem)]
}

func (l *Log[Owner]) logBegun(problem catalog.Problem) {
	if l.outages != nil {
		if o := l.outages[outageOf(problem)]; o != nil {
			o.wordings++
			return
		}
		l.outages[outageOf(problem)] = &outage{wordings: 1, logged: problem, loggedAt: time.Now()}
	}
	l.warn("problem", problem)
}

func (l *Log[Owner]) logEnded(problem catalog.Problem) {
	if o := l.outage(problem); o != nil {
		if o.wordings--; o.wordings > 0 {
			return
		}
		delete(l.outages, outageOf(problem))
		problem = o.logged
	}
	l.logger.Info("problem ended", fields(problem)...)
}

func (l *Log[Owner]) logReworded(problem catalog.Problem) {
	if o := l.outage(problem); o != nil && l.owners[o.logged] == 0 && time.Since(o.loggedAt) >= rewordInterval {
		o.logged, o.loggedAt = problem, time.Now()
		l.warn("problem changed", problem)
	}
}

func (l *Log[Owner]) warn(message string, problem catalog.Problem) {
	l.logger.Warn(message, append(fields(problem), zap.String("fix", problem.Fix), zap.Stringer("severity", problem.Severity))...)
}

// All returns the distinct current problems, sorted.
func (l *Log[Owner]) All() []catalog.Problem {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]catalog.Problem, 0, len(l.owners))
	for problem := range l.owners {
		all = append(all, problem)
	}
	slices.SortFunc(all, func(a, b catalog.Problem) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Source, b.Source), cmp.Compare(a.Fix, b.Fix), cmp.Compare(a.Severity, b.Severity))
	})
	return all
}

func fields(problem catalog.Problem) []zap.Field {
	return []zap.Field{
		zap.String("subject", problem.Subject),
		zap.String("source", problem.Source),
		zap.String("cause", problem.Cause),
	}
}
