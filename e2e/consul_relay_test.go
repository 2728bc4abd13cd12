package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// consulRelay passes requests on to a real Consul. With its two hooks, both optional, it stands in
// for a version or an edition that the tests do not have.
type consulRelay struct {
	request  func(*http.Request)
	response func(*http.Response) error
}

func (c consulRelay) start(t *testing.T, consul *rig.Consul) (address string) {
	t.Helper()
	relay := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Transport: &http.Transport{DisableCompression: true}, ModifyResponse: c.response}
	relay.Rewrite = func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: consul.Addr})
		r.Out.Header.Del("Accept-Encoding")
		if c.request != nil {
			c.request(r.Out)
		}
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: relay}}
	server.Start()
	t.Cleanup(server.Close)
	return listener.Addr().String()
}

// editJSON changes the body of a successful response.
func editJSON[T any](response *http.Response, edit func(T)) error {
	if response.StatusCode != http.StatusOK {
		return nil
	}
	original := response.Body
	defer func() { _ = original.Close() }()
	var body T
	if err := json.NewDecoder(original).Decode(&body); err != nil {
		return err
	}
	edit(body)
	edited, err := json.Marshal(body)
	response.Body = io.NopCloser(bytes.NewReader(edited))
	response.Header.Del("Content-Length")
	return err
}
