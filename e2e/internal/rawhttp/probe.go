// Package rawhttp sends HTTP exactly as it is written to a service that answers as it is told, and
// records what each side got. Two proxies in between can then be compared.
package rawhttp

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// Probe is a request, and the answer that the service gives to it.
type Probe struct {
	// Version is "1.0", "2" or, if empty, 1.1. Method defaults to GET, and Target to /.
	Version, Method, Target string
	// Host defaults to a.test. [NoHost] leaves the header out.
	Host string
	Message
	Answer Answer
}

// NoHost is the Host of a request that has none.
const NoHost = "-"

// Message is what requests and responses have in common. Headers and trailers are lines.
type Message struct {
	Headers []string
	// Body is sent with a Content-Length, unless it is Streamed.
	Body []string
	// Streamed sends the body in chunks, each only when the other side has got the one before.
	Streamed bool
	Trailers []string
}

// Answer is a response. Its zero value is an empty 200.
type Answer struct {
	// Informational are the statuses that come first.
	Informational []int
	// Status 101 becomes 200 for a request that arrives with no Upgrade.
	Status int
	Message
	// Early answers without reading the request's body.
	Early bool
	// UntilClose ends the body by closing the connection.
	UntilClose bool
}

// Header is the first value that the message gives a header, in any case of its name.
func (m Message) Header(name string) string {
	for _, line := range m.Headers {
		if own, value, _ := strings.Cut(line, ":"); strings.EqualFold(own, name) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Outcome is what the service and the client got. Its keys start with "service " or "client ", and
// go on with method, target, status, informational, body, tunnel, "header NAME" or "trailer NAME".
type Outcome map[string]string

// patience is how long either side waits for the other.
const patience = 30 * time.Second

// exchange is one probe on its way.
type exchange struct {
	Probe
	// requestRead and responseRead tell the sender of a streamed body that a chunk has arrived.
	requestRead, responseRead chan struct{}

	mu      sync.Mutex
	outcome Outcome
}

// record joins the values of a repeated key with line breaks.
func (x *exchange) record(key, value string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if before, repeated := x.outcome[key]; repeated {
		value = before + "\n" + value
	}
	x.outcome[key] = Abridge(value)
}

// Abridge is a text as an [Outcome] has it: a long one is replaced by its size and digest.
func Abridge(text string) string {
	if len(text) <= 300 {
		return text
	}
	return fmt.Sprintf("%d bytes, %.6x", len(text), sha256.Sum256([]byte(text)))
}

func (x *exchange) recordLines(prefix string, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		x.record(prefix+name, strings.TrimSpace(value))
	}
}

func (x *exchange) recordMap(prefix string, fields map[string][]string) {
	for name, values := range fields {
		for _, value := range values {
			x.record(prefix+name, value)
		}
	}
}

// readBody reports each piece that the sender was given as it arrives.
func (x *exchange) readBody(key string, body io.Reader, pieces []string, arrived chan<- struct{}) {
	var text strings.Builder
	for _, piece := range pieces {
		_, _ = io.CopyN(&text, body, int64(len(piece))) // A short body shows in the outcome.
		select {
		case arrived <- struct{}{}:
		default:
		}
	}
	if _, err := io.Copy(&text, body); err != nil {
		text.WriteString(" (cut short)")
	}
	x.record(key, text.String())
}

// writeBody sends the pieces of a body. Frame gives a piece its form on the wire.
func (m Message) writeBody(w io.Writer, frame func(string) string, arrived <-chan struct{}) error {
	for _, piece := range m.Body {
		if _, err := io.WriteString(w, frame(piece)); err != nil {
			return err
		}
		if m.Streamed {
			select {
			case <-arrived:
			case <-time.After(patience):
				return fmt.Errorf("%q did not arrive before the rest", Abridge(piece))
			}
		}
	}
	return nil
}

// writeHTTP1 sends a body as its head has announced it.
func (m Message) writeHTTP1(w io.Writer, arrived <-chan struct{}) error {
	if !m.Streamed {
		return m.writeBody(w, asItIs, arrived)
	}
	if err := m.writeBody(w, func(piece string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(piece), piece) }, arrived); err != nil {
		return err
	}
	_, err := io.WriteString(w, section("0", m.Trailers...))
	return err
}

func asItIs(piece string) string { return piece }

// framing lists the headers that announce the body and the trailers.
func (m Message) framing() (lines []string) {
	for _, trailer := range m.Trailers {
		name, _, _ := strings.Cut(trailer, ":")
		lines = append(lines, "Trailer: "+name)
	}
	switch {
	case m.Streamed:
		return append(lines, "Transfer-Encoding: chunked")
	case m.Body != nil:
		return append(lines, fmt.Sprint("Content-Length: ", len(strings.Join(m.Body, ""))))
	}
	return lines
}

// section is a first line, further lines and the empty one that ends them.
func section(first string, lines ...string) string {
	return strings.Join(append([]string{first}, lines...), "\r\n") + "\r\n\r\n"
}
