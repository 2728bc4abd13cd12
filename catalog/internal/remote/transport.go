package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	// Host is the address to give a vendor's client. A [Transport] puts the server in use in its place.
	Host = "catalog.invalid"
	// MaxAnswer bounds one answer of a catalog, in bytes after decompression.
	MaxAnswer = 512 << 20
	// maxErrorText is as much of an error's body as is passed on. The vendors' clients read it all.
	maxErrorText = 64 << 10
)

// Transport sends the requests of one client to the chosen server, and bounds the answers.
type Transport struct {
	Base *http.Transport
	// Authorize, if set, adds credentials to a request for a server whose URL has no user. After a
	// redirect, only one of the servers gets them.
	Authorize func(*http.Request)

	servers   *Servers
	maxAnswer int64
}

// Transport wraps the base, and makes it dial Unix sockets too. Its limits on connections hold for each server.
func (s *Servers) Transport(base *http.Transport) *Transport {
	dial, proxy := base.DialContext, base.Proxy
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if socket := s.socketAt(address); socket != "" {
			network, address = "unix", socket
		}
		return dial(ctx, network, address)
	}
	base.Proxy = func(request *http.Request) (*url.URL, error) {
		if s.socketAt(request.URL.Host) != "" || proxy == nil {
			return nil, nil
		}
		return proxy(request)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transports = append(s.transports, base)
	return &Transport{Base: base, servers: s, maxAnswer: MaxAnswer}
}

type endlessKey struct{}

// Endless exempts a stream from [MaxAnswer]. Its reader has to bound each frame.
func Endless(ctx context.Context) context.Context { return context.WithValue(ctx, endlessKey{}, true) }

// RoundTrip sends one request. It fails at once while the server has asked for a pause.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	to, inFlight := t.servers.choose(request.Context())
	if until := to.pausedUntil.Load(); until != nil && time.Now().Before(*until) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errPaused
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	stop := context.AfterFunc(inFlight, func() { cancel(context.Cause(inFlight)) })
	body := &answer{ctx: ctx, limit: t.maxAnswer, release: func() { stop(); cancel(nil) }}
	request = request.Clone(ctx)
	// The base then asks for gzip itself and unpacks it, so that the limit counts what is decoded.
	request.Header.Del("Accept-Encoding")
	if request.URL.Host == Host {
		to.address(request.URL)
		t.prepare(request, to)
	} else if redirected := t.servers.at(request.URL); redirected != nil {
		t.prepare(request, redirected)
	}
	response, err := t.Base.RoundTrip(request)
	if err != nil {
		defer body.release()
		return nil, body.explain(err)
	}
	to.notePause(response)
	body.reader, body.closer, response.Body = response.Body, response.Body, body
	switch {
	case response.StatusCode != http.StatusOK:
		body.reader = io.LimitReader(body.reader, maxErrorText)
	case ctx.Value(endlessKey{}) != nil:
		body.limit = 0
	case response.ContentLength > body.limit:
		_ = body.Close()
		return nil, TooLarge("the answer", body.limit)
	}
	return response, nil
}

// address points a URL for [Host] at this server, under the server's own path.
func (s *server) address(target *url.URL) {
	target.RawPath = s.url.EscapedPath() + target.EscapedPath()
	target.Scheme, target.Host, target.Path = s.url.Scheme, s.url.Host, s.url.Path+target.Path
}

// prepare sets the headers of a request for one of the servers.
func (t *Transport) prepare(request *http.Request, to *server) {
	request.Host = to.url.Host
	if to.socket != "" {
		request.Host = "localhost"
	}
	// Within one machine, packing an answer only delays it.
	if to.local {
		request.Header.Set("Accept-Encoding", "identity")
	}
	if user := to.url.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	} else if t.Authorize != nil {
		t.Authorize(request)
	}
}

// TooLarge is the error for something that is past its limit in bytes.
func TooLarge(what string, limit int64) error {
	return fmt.Errorf("%s is larger than the limit of %d MiB", what, limit>>20)
}

// answer is a response's body, which fails past its limit. A limit of 0 is none.
type answer struct {
	ctx         context.Context
	reader      io.Reader
	closer      io.Closer
	read, limit int64
	release     func()
}

func (a *answer) Read(into []byte) (int, error) {
	n, err := a.reader.Read(into)
	a.read += int64(n)
	if a.limit > 0 && a.read > a.limit {
		return 0, TooLarge("the answer", a.limit)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = a.explain(err)
	}
	return n, err
}

func (a *answer) Close() error {
	defer a.release()
	return a.closer.Close()
}

// explain replaces the error of a request that was given up by the reason for that.
func (a *answer) explain(err error) error {
	if cause, ok := errors.AsType[abandoned](context.Cause(a.ctx)); ok {
		return cause
	}
	return err
}

// longestPause caps Retry-After, so that one wrong header does not stop a source for long.
const longestPause = 2 * time.Minute

var errPaused = errors.New("it is busy, and has asked with Retry-After to be left alone for a while")

// notePause heeds the Retry-After of a 429 or a 503.
func (s *server) notePause(response *http.Response) {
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
		s.pausedUntil.Store(new(time.Now().Add(min(length, longestPause))))
	}
}
