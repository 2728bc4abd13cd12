package explain

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Question is what someone asks, as it was typed.
type Question struct {
	// About is a URL, a service, or a caller and a service. One word may hold the two, with a space between.
	About []string
	// Method and Headers, which are "Name: value" lines, are for a URL or a call.
	Method  string
	Headers []string
	// Path is for a call, and ClientIP for a URL.
	Path, ClientIP string
	// Gateway leaves out the other fleets.
	Gateway string
}

// QuestionOf reads the query of GET /api/v1/explain.
func QuestionOf(query url.Values) Question {
	return Question{
		About: query["q"], Method: query.Get("method"), Headers: query["header"],
		Path: query.Get("path"), ClientIP: query.Get("client_ip"), Gateway: query.Get("gateway"),
	}
}

// Query returns what [QuestionOf] reads.
func (q Question) Query() url.Values {
	return url.Values{
		"q": q.About, "method": {q.Method}, "header": q.Headers,
		"path": {q.Path}, "client_ip": {q.ClientIP}, "gateway": {q.Gateway},
	}
}

// MalformedError is about a question that means nothing, whatever is registered.
type MalformedError struct{ error }

// IsURL reports whether the question is about a URL, whatever is registered.
func (q Question) IsURL() bool { return len(q.About) == 1 && strings.Contains(q.About[0], "://") }

// Check returns a [MalformedError] for a question that means nothing.
func (q Question) Check() error {
	err := q.checkWords()
	if err == nil && q.IsURL() {
		_, err = q.request(q.About[0])
	} else if err == nil {
		_, err = q.call()
	}
	if err != nil {
		return MalformedError{err}
	}
	return nil
}

func (q Question) checkWords() error {
	switch {
	case len(q.About) > 2 || strings.TrimSpace(strings.Join(q.About, "")) == "":
		return errors.New("name a URL, a service, or a caller and the service that it calls")
	case len(q.About) == 2 && strings.Contains(q.About[0]+" "+q.About[1], "://"):
		return errors.New("a URL stands alone: two words are a caller and the service that it calls")
	case q.Method != "" && !httpguts.ValidHeaderFieldName(q.Method):
		return fmt.Errorf("method %q is not an HTTP method", q.Method)
	case q.Path != "" && !strings.HasPrefix(q.Path, "/"):
		return fmt.Errorf("path %q does not start with a slash", q.Path)
	case q.Path != "" && q.IsURL():
		return errors.New("a path is given apart only for a call between services: write it in the URL")
	}
	return nil
}

// defaultClient is from a range that is reserved for documentation, and so is on nobody's list.
var defaultClient = netip.MustParseAddr("192.0.2.1")

func (q Question) client() (netip.Addr, error) {
	if q.ClientIP == "" {
		return defaultClient, nil
	}
	ip, err := netip.ParseAddr(q.ClientIP)
	if err != nil {
		return ip, fmt.Errorf("client IP %q is not an IP", q.ClientIP)
	}
	return ip.Unmap().WithZone(""), nil
}

// headers returns the headers by their names in lower case. Errors do not quote a value, which may be a token.
func (q Question) headers() (map[string][]string, error) {
	headers := map[string][]string{}
	for i, line := range q.Headers {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name = strings.ToLower(strings.TrimSpace(name))
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`header %d is not "Name: value"`, i+1)
		}
		headers[name] = append(headers[name], strings.TrimSpace(value))
	}
	return headers, nil
}
