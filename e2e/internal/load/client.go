package load

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// timeout fails a request that hangs. It is long enough that a busy machine does not.
const timeout = 30 * time.Second

var postBody = strings.Repeat("muster", 400)

type client struct {
	path  Path
	holds bool

	sent       int
	connection net.Conn
	reader     *bufio.Reader
}

// send makes one attempt at one request, by turns a GET and a POST.
func (c *client) send(ctx context.Context) Tally {
	method, body := http.MethodGet, ""
	if c.sent++; c.sent%2 == 0 {
		method, body = http.MethodPost, postBody
	}
	tally, began := Tally{Requests: 1}, time.Now()
	response, answer, err := c.exchange(ctx, method, body) //nolint:bodyclose // exchange has closed it.
	ended := err != nil || response.Close
	if err == nil {
		err = c.judge(response, answer, len(body), began)
	}
	if err != nil {
		tally.Failed = 1
	}
	if c.holds && ended && c.connection != nil {
		tally.Cut, err = 1, errors.Join(errors.New("the held connection ended"), err)
	}
	if ended || !c.holds {
		c.hangUp()
	}
	if err != nil {
		tally.Failures = []string{fmt.Sprintf("%s %s %s: %q", began.Format("15:04:05.000"), method, c.path.Name, err)}
	}
	return tally
}

func (c *client) exchange(ctx context.Context, method, body string) (*http.Response, string, error) {
	if c.connection == nil {
		connection, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", c.path.To)
		if err != nil {
			return nil, "", err
		}
		c.connection, c.reader = connection, bufio.NewReader(connection)
	}
	if err := c.connection.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, "", err
	}
	if _, err := fmt.Fprintf(c.connection, "%s / HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", method, c.path.Host, len(body), body); err != nil {
		return nil, "", err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, "", err
	}
	answer, err := io.ReadAll(response.Body)
	return response, string(answer), errors.Join(err, response.Body.Close())
}

func (c *client) judge(response *http.Response, answer string, size int, began time.Time) error {
	backend, arrived := response.Header.Get(rig.BackendHeader), response.Header.Get(rig.SizeHeader)
	switch {
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("status %d: %s", response.StatusCode, answer)
	case !c.path.Backends.mayAnswer(backend, began):
		return fmt.Errorf("the wrong backend answered: %s", backend)
	case arrived != strconv.Itoa(size):
		return fmt.Errorf("%s of %d bytes arrived", arrived, size)
	}
	return nil
}

func (c *client) hangUp() {
	if c.connection != nil {
		_ = c.connection.Close()
		c.connection = nil
	}
}
