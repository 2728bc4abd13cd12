package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

const (
	// Host is the address to give a vendor's client. A [Transport] puts the server in use in its place.
	Host = "catalog.invalid"
	// MaxAnswer bounds one answer of a catalog, in bytes after decompression.
	MaxAnswer = 512 << 20
	// maxErrorText is as much of an error's body as is passed on. The vendors' clients read it all.
	maxErrorText = 64 << 10
)

// Transport sends the requests of one client to the server in use.
type Transport struct {
	Base      *http.Transport
	servers   *Servers
	maxAnswer int64
}

// Transport takes over the base, whose limits on connections hold for each server.
func (s *Servers) Transport(base *http.Transport) *Transport {
	dial, proxy := base.DialContext, base.Proxy
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if socket, ok := s.socketAt(address); ok {
			network, address = "unix", socket
		}
		return dial(ctx, network, address)
	}
	base.Proxy = func(request *http.Request) (*url.URL, error) {
		if _, ok := s.socketAt(request.URL.Host); ok || proxy == nil {
			return nil, nil
		}
		return proxy(request)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transports = append(s.transports, base)
	return &Transport{Base: base, servers: s, maxAnswer: MaxAnswer}
}

// CloseIdleConnections is what [http.Client] calls for its method of that name.
func (t *Transport) CloseIdleConnections() { t.Base.CloseIdleConnections() }

type endlessKey struct{}

// Endless exempts a stream from [MaxAnswer]. Its reader has to bound each frame.
func Endless(ctx context.Context) context.Context { return context.WithValue(ctx, endlessKey{}, true) }

// RoundTrip fails at once while the server has asked for a pause.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	current, turn := t.servers.inUse()
	to, pinned := request.Context().Value(pinKey{}).(*server)
	if !pinned {
		to = t.servers.all[current]
	}
	if err := to.pause.Check(); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	stop := context.AfterFunc(turn, func() { cancel(context.Cause(turn)) })
	body := &answer{ctx: ctx, limit: t.maxAnswer, release: func() { stop(); cancel(nil) }}
	response, err := t.Base.RoundTrip(to.aim(request.Clone(ctx)))
	if err != nil {
		defer body.release()
		return nil, body.explain(err)
	}
	to.pause.Note(response)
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

// aim leaves alone a request that a redirect has sent elsewhere.
func (s *server) aim(request *http.Request) *http.Request {
	// The base then asks for gzip itself and unpacks it, so that the limit counts what is decoded.
	request.Header.Del("Accept-Encoding")
	target := request.URL
	if target.Host != Host {
		return request
	}
	// Within one machine, packing an answer only delays it.
	if s.local {
		request.Header.Set("Accept-Encoding", "identity")
	}
	target.RawPath = s.url.EscapedPath() + target.EscapedPath()
	target.Scheme, target.Host, target.Path, request.Host = s.url.Scheme, s.url.Host, s.url.Path+target.Path, s.url.Host
	if s.socket != "" {
		request.Host = "localhost"
	}
	if user := s.url.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	return request
}

// TooLarge is the error for something that is past its limit in bytes.
func TooLarge(what string, limit int64) error {
	return fmt.Errorf("%s is larger than the limit of %d MiB", what, limit>>20)
}

// answer is a response's body. A limit of 0 is none.
type answer struct {
	ctx         context.Context
	reader      io.Reader
	closer      io.Closer
	read, limit int64
	release     func()
}

func (a *answer) Read(into []byte) (int, error) {
	n, err := a.reader.Read(into)
	if a.read += int64(n); a.limit > 0 && a.read > a.limit {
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

func (a *answer) explain(err error) error {
	if cause, ok := errors.AsType[abandoned](context.Cause(a.ctx)); ok {
		return cause
	}
	return err
}
