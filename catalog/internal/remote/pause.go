package remote

import (
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// longestPause caps Retry-After, so that one wrong header does not stop a source for long.
const longestPause = 2 * time.Minute

var errPaused = errors.New("it is busy, and has asked with Retry-After to be left alone for a while")

// pause is the time for which one server has asked to be left alone. It is safe for concurrent use.
type pause struct {
	until atomic.Pointer[time.Time]
}

// note heeds the Retry-After of a 429 or a 503.
func (p *pause) note(response *http.Response) {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return
	}
	var length time.Duration
	header := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		length = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(header); err == nil {
		length = time.Until(date)
	}
	if length > 0 {
		p.until.Store(new(time.Now().Add(min(length, longestPause))))
	}
}

// check returns an error while the pause lasts.
func (p *pause) check() error {
	if until := p.until.Load(); until != nil && time.Now().Before(*until) {
		return errPaused
	}
	return nil
}
