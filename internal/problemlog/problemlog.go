// Package problemlog keeps the current problems, and logs each once when it appears or ends.
package problemlog

import (
	"cmp"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
)

// Log holds problems by their owner. It is safe for concurrent use.
type Log[Owner comparable] struct {
	logger *zap.Logger

	mu      sync.Mutex
	byOwner map[Owner][]catalog.Problem
	owners  map[catalog.Problem]int
}

// New returns an empty log.
func New[Owner comparable](logger *zap.Logger) *Log[Owner] {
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
			l.logger.Warn("problem", append(fields(problem), zap.String("fix", problem.Fix), zap.Stringer("severity", problem.Severity))...)
		}
	}
	for _, problem := range l.byOwner[owner] {
		if l.owners[problem]--; l.owners[problem] == 0 {
			delete(l.owners, problem)
			l.logger.Info("problem ended", fields(problem)...)
		}
	}
	if len(problems) == 0 {
		delete(l.byOwner, owner)
	} else {
		l.byOwner[owner] = problems
	}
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
