package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/text/controls"
	"github.com/muster/muster/internal/wakeup"
)

// maxAnswers is how many answers of one path are in memory at once.
const maxAnswers = 4

// queue serves one path of the API, whose answers grow with the catalog, in memory that does not grow
// with the number of clients. Answers are built one at a time. Requests that wait with the same query
// share an answer, which is begun only after they all arrived, and so is never stale.
type queue struct {
	build func(*http.Request) reply
	// building and inMemory are semaphores.
	building, inMemory chan struct{}

	mu sync.Mutex
	// waiting has the answers that have not been begun, by query.
	waiting map[string]*sharedReply
}

// sharedReply is the answer to one or more requests.
type sharedReply struct {
	reply
	// built is closed once the reply is set.
	built chan struct{}
	// The queue's mutex guards these.
	requests int
	begun    bool
}

// queued returns a queue that answers with the JSON of what ask returns.
func queued[T any](ask func(*http.Request) (T, error)) *queue {
	q := &queue{waiting: map[string]*sharedReply{}, building: make(chan struct{}, 1), inMemory: make(chan struct{}, maxAnswers)}
	q.build = func(r *http.Request) reply {
		result, err := ask(r)
		switch {
		case errors.Is(err, ErrNotReady):
			return errorReply(http.StatusServiceUnavailable, "%v", err)
		case errors.As(err, new(explain.MalformedError)), errors.As(err, new(badQueryError)):
			return errorReply(http.StatusBadRequest, "%v", err)
		case err != nil:
			return errorReply(http.StatusNotFound, "%v", err)
		}
		return replyOf(http.StatusOK, result)
	}
	return q
}

func (q *queue) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	shared := q.join(r.URL.RawQuery)
	defer q.leave(r.URL.RawQuery, shared)
	select {
	case q.building <- struct{}{}:
		q.buildOnce(r, shared)
	case <-shared.built:
	case <-r.Context().Done():
	}
	if r.Context().Err() == nil {
		shared.write(w)
	}
}

// join counts a request among those that wait for the answer to a query.
func (q *queue) join(query string) *sharedReply {
	q.mu.Lock()
	defer q.mu.Unlock()
	shared := q.waiting[query]
	if shared == nil {
		// This is the reply if building one panics.
		shared = &sharedReply{reply: errorReply(http.StatusInternalServerError, "internal error"), built: make(chan struct{})}
		q.waiting[query] = shared
	}
	shared.requests++
	return shared
}

// leave gives up an answer's place when its last request ends.
func (q *queue) leave(query string, shared *sharedReply) {
	q.mu.Lock()
	defer q.mu.Unlock()
	shared.requests--
	switch {
	case shared.requests > 0:
	case shared.begun:
		<-q.inMemory
	default:
		delete(q.waiting, query)
	}
}

// buildOnce builds the answer, unless another request has or this one ends first. It releases q.building.
func (q *queue) buildOnce(r *http.Request, shared *sharedReply) {
	defer func() { <-q.building }()
	if wakeup.IsClosed(shared.built) {
		return
	}
	select {
	case q.inMemory <- struct{}{}:
	case <-r.Context().Done():
		return
	}
	q.mu.Lock()
	shared.begun = true
	delete(q.waiting, r.URL.RawQuery)
	q.mu.Unlock()

	defer close(shared.built)
	// Others may wait for the answer, so it is not given up when this client leaves.
	shared.reply = q.build(r.WithContext(context.WithoutCancel(r.Context())))
}

// A client must take each writeChunk bytes within writeTimeout, or it is disconnected.
const (
	writeChunk   = 256 << 10
	writeTimeout = 10 * time.Second
)

// reply is a status code and a body of JSON.
type reply struct {
	code int
	body []byte
}

// replyOf encodes a value as the body of a reply, with its control characters escaped.
func replyOf[T any](code int, value T) reply {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	// The commands print rendered resources as they come, and those must read as they do without a server.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return errorReply(http.StatusInternalServerError, "%v", err)
	}
	return reply{code, controls.Escape(body.Bytes())}
}

// errorReply returns a reply whose body is an [errorBody].
func errorReply(code int, format string, args ...any) reply {
	return replyOf(code, errorBody{fmt.Sprintf(format, args...)})
}

// write sends the reply. It drops errors, which mean only that the client has gone or does not read.
func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(r.code)
	connection := http.NewResponseController(w)
	for chunk := range slices.Chunk(r.body, writeChunk) {
		_ = connection.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}
