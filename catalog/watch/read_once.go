package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/catalog"
)

func (f *feed) readOnce(ctx context.Context) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	f.source.Watch(reading, &firstReport{feed: f, stop: stop})

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ready {
		return nil
	}
	return fmt.Errorf("source %s: %w", f.source.Name(), cmp.Or(f.failure, ctx.Err(), errors.New("it stopped without a complete read")))
}

// firstReport is a sink that stops its source at the first complete read or failure.
type firstReport struct {
	feed *feed
	stop context.CancelFunc
}

func (r *firstReport) Update(update catalog.Update) {
	r.feed.Update(update)
	if update.Complete {
		r.stop()
	}
}

func (r *firstReport) Fail(err error) {
	r.feed.Fail(err)
	r.stop()
}
