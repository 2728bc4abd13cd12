package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/internal/text/controls"
)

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
