package file

import (
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// confirmer is a sink that remembers its last update, so that it can confirm that nothing has changed since.
type confirmer struct {
	catalog.Sink
	// updatedAt is zero during a failure.
	updatedAt time.Time
	problems  []catalog.Problem
}

func (c *confirmer) Update(update catalog.Update) {
	c.updatedAt, c.problems = time.Now(), slices.Clone(update.Problems)
	c.Sink.Update(update)
}

func (c *confirmer) Fail(err error) {
	c.updatedAt = time.Time{}
	c.Sink.Fail(err)
}

// confirmIfDue sends an empty update if the last is old, and no failure has come since.
func (c *confirmer) confirmIfDue(now time.Time) {
	if !c.updatedAt.IsZero() && now.Sub(c.updatedAt) >= remote.ConfirmInterval {
		c.Update(catalog.Update{Problems: c.problems})
	}
}
