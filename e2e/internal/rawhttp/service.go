package rawhttp

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// probeHeader tells the service which probe a request is.
const probeHeader = "Probe"

// Service is an HTTP/1 server that takes any request. It answers 200 to one that is no probe.
type Service struct {
	Port int

	mu        sync.Mutex
	exchanges map[string]*exchange
}

// StartService starts a service on 127.0.0.1.
func StartService(tb testing.TB, port int) *Service {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = listener.Close() })
	s := &Service{Port: port, exchanges: map[string]*exchange{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

func newExchange(p Probe) *exchange {
	return &exchange{Probe: p, outcome: Outcome{}, requestRead: make(chan struct{}, len(p.Body)), responseRead: make(chan struct{}, len(p.Answer.Body))}
}

func (s *Service) expect(x *exchange) (id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id = strconv.Itoa(len(s.exchanges))
	s.exchanges[id] = x
	return id
}

func (s *Service) find(id string) *exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.exchanges[id], newExchange(Probe{}))
}

func (s *Service) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	reader := bufio.NewReader(conn)
	for {
		first, head, err := readHead(reader)
		if err != nil {
			return
		}
		x := s.find(head.Header(probeHeader))
		method, rest, _ := strings.Cut(first, " ")
		x.record("service method", method)
		x.record("service target", rest[:max(strings.LastIndex(rest, " "), 0)])
		x.recordLines("service header ", slices.DeleteFunc(slices.Clone(head.Headers), func(line string) bool { return strings.HasPrefix(strings.ToLower(line), "probe:") }))
		if !x.answer(conn, reader, method, head) {
			return
		}
	}
}

// readHead keeps the spelling of the header names, which net/http would change.
func readHead(reader *bufio.Reader) (first string, head Message, err error) {
	if first, err = textproto.NewReader(reader).ReadLine(); err == nil {
		head.Headers, err = readLines(reader)
	}
	return first, head, err
}

func readLines(reader *bufio.Reader) (lines []string, _ error) {
	for {
		line, err := textproto.NewReader(reader).ReadLine()
		if line == "" || err != nil {
			return lines, err
		}
		lines = append(lines, line)
	}
}

// readHTTP1 records a body and its trailers. Unframed is what is read where the head announces nothing.
func (x *exchange) readHTTP1(side string, reader *bufio.Reader, head Message, unframed io.Reader, pieces []string, arrived chan<- struct{}) {
	if length, err := strconv.ParseInt(head.Header("Content-Length"), 10, 64); err == nil {
		unframed = io.LimitReader(reader, length)
	}
	if head.Header("Transfer-Encoding") == "" {
		x.readBody(side+" body", unframed, pieces, arrived)
		return
	}
	x.readBody(side+" body", httputil.NewChunkedReader(reader), pieces, arrived)
	trailers, _ := readLines(reader) // What is missing shows in the outcome.
	x.recordLines(side+" trailer ", trailers)
}

// answer reports whether the connection can take another request.
func (x *exchange) answer(conn net.Conn, reader *bufio.Reader, method string, request Message) bool {
	a := x.Answer
	if upgrade := request.Header("Upgrade"); a.Status == http.StatusSwitchingProtocols && upgrade != "" {
		_, _ = io.WriteString(conn, section(statusLine(a.Status), "Connection: Upgrade", "Upgrade: "+upgrade))
		_, _ = io.Copy(conn, reader)
		return false
	} else if a.Status == http.StatusSwitchingProtocols {
		a.Status = http.StatusOK
	}
	if !a.Early {
		if request.Header("Expect") != "" {
			_, _ = io.WriteString(conn, section(statusLine(http.StatusContinue)))
		}
		x.readHTTP1("service", reader, request, http.NoBody, x.Body, x.requestRead)
	}
	for _, status := range a.Informational {
		_, _ = io.WriteString(conn, section(statusLine(status), "Link: </a.css>; rel=preload"))
	}
	return x.respond(conn, a, method) == nil && !a.Early && !a.UntilClose
}

func (x *exchange) respond(w io.Writer, a Answer, method string) error {
	bodiless := a.Status == http.StatusNoContent || a.Status == http.StatusNotModified
	if a.Body == nil && !bodiless {
		a.Body = []string{}
	}
	framing := a.framing()
	if a.UntilClose {
		framing = nil
	}
	if a.UntilClose || a.Early {
		framing = append(framing, "Connection: close")
	}
	lines := slices.Concat([]string{"Date: Thu, 01 Jan 2026 00:00:00 GMT", "Content-Type: text/plain"}, a.Headers, framing)
	if _, err := io.WriteString(w, section(statusLine(cmp.Or(a.Status, http.StatusOK)), lines...)); err != nil || method == http.MethodHead {
		return err
	}
	if a.UntilClose {
		return a.writeBody(w, asItIs, x.responseRead)
	}
	return a.writeHTTP1(w, x.responseRead)
}

func statusLine(status int) string {
	return fmt.Sprintf("HTTP/1.1 %d %s", status, http.StatusText(status))
}
