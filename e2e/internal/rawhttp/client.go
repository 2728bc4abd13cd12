package rawhttp

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Send sends a probe to an address that leads to the service, on a connection of its own. A request
// that gets no response has the status "none".
func (s *Service) Send(ctx context.Context, address string, p Probe) Outcome {
	p.Method, p.Target, p.Host = cmp.Or(p.Method, http.MethodGet), cmp.Or(p.Target, "/"), cmp.Or(p.Host, "a.test")
	x := newExchange(p)
	x.Headers = slices.Concat([]string{probeHeader + ": " + s.expect(x)}, p.Headers)
	send := x.sendHTTP1
	if p.Version == "2" {
		send = x.sendHTTP2
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if send(ctx, address) != nil {
		x.record("client status", "none")
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.outcome)
}

func (x *exchange) sendHTTP1(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	lines := slices.Concat([]string{"Host: " + x.Host}, x.Headers, x.framing())
	if x.Host == NoHost {
		lines = lines[1:]
	}
	invited := make(chan struct{}, 1)
	// A failed write shows in the response, which may come before the request has ended.
	go func() {
		_, _ = io.WriteString(conn, section(fmt.Sprintf("%s %s HTTP/%s", x.Method, x.Target, cmp.Or(x.Version, "1.1")), lines...))
		if x.Header("Expect") != "" {
			select {
			case <-invited:
			case <-ctx.Done():
			}
		}
		_ = x.writeHTTP1(conn, x.requestRead)
	}()
	return x.readResponse(conn, invited)
}

func (x *exchange) readResponse(conn net.Conn, invited chan<- struct{}) error {
	reader := bufio.NewReader(conn)
	for {
		first, head, err := readHead(reader)
		if err != nil {
			return err
		}
		_, rest, _ := strings.Cut(first, " ")
		status, _, _ := strings.Cut(rest, " ")
		if status == "100" && len(invited) == 0 {
			invited <- struct{}{}
		}
		if strings.HasPrefix(status, "1") && status != "101" {
			x.record("client informational", strings.TrimSpace(status+" "+head.Header("Link")))
			continue
		}
		x.record("client status", status)
		x.recordLines("client header ", head.Headers)
		switch {
		case status == "101":
			const text = "through the tunnel"
			_, _ = io.WriteString(conn, text) // A failure shows in the echo.
			x.readBody("client tunnel", io.LimitReader(reader, int64(len(text))), nil, nil)
		case x.Method == http.MethodHead || status == "204" || status == "304":
			x.record("client body", "")
		default:
			x.readHTTP1("client", reader, head, reader, x.Answer.Body, x.responseRead)
		}
		return nil
	}
}

func (x *exchange) sendHTTP2(ctx context.Context, address string) error {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, ExpectContinueTimeout: time.Hour}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	path, query, hasQuery := strings.Cut(x.Target, "?")
	request := &http.Request{
		Method: x.Method, Host: x.Host, Header: fieldsOf(x.Headers), Trailer: fieldsOf(x.Trailers),
		URL: &url.URL{Scheme: "http", Host: address, Opaque: "//" + x.Host + path, RawQuery: query, ForceQuery: hasQuery},
	}
	if x.Body != nil {
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError(x.writeBody(writer, asItIs, x.requestRead)) }()
		if request.Body = reader; !x.Streamed {
			request.ContentLength = int64(len(strings.Join(x.Body, "")))
		}
	}
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			x.record("client informational", strings.TrimSpace(fmt.Sprint(status, " ", header.Get("Link"))))
			return nil
		},
	})))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	x.record("client status", strconv.Itoa(response.StatusCode))
	x.recordMap("client header ", response.Header)
	x.readBody("client body", response.Body, x.Answer.Body, x.responseRead)
	x.recordMap("client trailer ", response.Trailer)
	return nil
}

func fieldsOf(lines []string) http.Header {
	fields := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		fields.Add(name, strings.TrimSpace(value))
	}
	return fields
}
