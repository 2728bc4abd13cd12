package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/catalog"
)

// readOnce runs the source until its first complete read or failure.
func (f *feed) readOnce(ctx context.Context) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	f.source.Watch(reading, &onceSink{feed: f, stop: stop})

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ready {
		return nil
	}
	cause := cmp.Or(f.failure, ctx.Err(), errors.New("it stopped without a complete read"))
	return fmt.Errorf("source %s: %w", f.source.Name(), cause)
}

// onceSink is a sink that stops its source at the first complete read or failure.
type onceSink struct {
	*feed
	stop context.CancelFunc
}

func (r *onceSink) Update(update catalog.Update) {
	r.feed.Update(update)
	if update.Complete {
		r.stop()
	}
}

func (r *onceSink) Fail(err error) {
	r.feed.Fail(err)
	r.stop()
}
