package acme

import (
	"context"
	"maps"

	"github.com/muster/muster/internal/wakeup"
)

// maxJobs is how many jobs run at once, so that slow names hold back no others. Retries get half, so that they leave room.
const maxJobs = 16

// worker runs jobs while this replica has the store's lock, and gives that up when there are none. It is for one goroutine.
type worker struct {
	*Manager
	// held and unlock are nil without the lock.
	held   context.Context
	unlock func()
	// running has a channel that is closed at the end of each job, by its key.
	running map[string]<-chan struct{}
}

// reap forgets the jobs that have ended.
func (w *worker) reap() {
	maps.DeleteFunc(w.running, func(_ string, done <-chan struct{}) bool { return wakeup.IsClosed(done) })
}

// start starts as many of the jobs that are due as there is room for.
func (w *worker) start(ctx context.Context, due []job) {
	if w.held != nil && len(w.running) == 0 && (len(due) == 0 || w.held.Err() != nil) {
		w.stop()
	}
	if w.held == nil && len(due) > 0 {
		var err error
		if w.held, w.unlock, err = w.mirror.lock(ctx); err == nil {
			// The replica that had the lock may have done the work.
			w.refresh(ctx)
			wakeup.Signal(w.reviewDue)
		}
		return
	}
	for _, next := range due {
		if w.held.Err() != nil || len(w.running) >= maxJobs || next.isRetry && len(w.running) >= maxJobs/2 {
			return
		}
		if w.running[next.key] != nil {
			continue
		}
		held, done, before := w.held, make(chan struct{}), w.mirror.current.Load().records[next.key]
		w.running[next.key] = done
		go func() {
			next.run(held)
			close(done)
			// A job that changed nothing would only be started again.
			if w.mirror.current.Load().records[next.key] != before {
				wakeup.Signal(w.reviewDue)
			}
		}()
	}
}

// stop gives up the lock, and waits for the jobs, which that cuts short.
func (w *worker) stop() {
	if w.held != nil {
		w.unlock()
	}
	for _, done := range w.running {
		<-done
	}
	w.held, w.unlock = nil, nil
}
