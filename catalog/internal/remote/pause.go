package remote

import (
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// longestPause keeps one wrong header from blinding a source for long.
const longestPause = 2 * time.Minute

var errPaused = errors.New("it is busy, and has asked with Retry-After to be left alone for a while")

// Pause is the time for which one server has asked to be left alone. It is safe for concurrent use.
type Pause struct {
	until atomic.Pointer[time.Time]
}

// Note heeds the Retry-After of a 429 or a 503.
func (p *Pause) Note(response *http.Response) {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return
	}
	var pause time.Duration
	header := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header); err == nil {
		pause = time.Until(date)
	}
	if pause > 0 {
		p.until.Store(new(time.Now().Add(min(pause, longestPause))))
	}
}

// Check returns an error while the pause lasts.
func (p *Pause) Check() error {
	if until := p.until.Load(); until != nil && time.Now().Before(*until) {
		return errPaused
	}
	return nil
}
