package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/muster/muster/e2e/internal/rig"
)

// siteProbe is one request to a site.
type siteProbe struct {
	line, method, url string
	header            http.Header
	// settings has the words of the form NAME=VALUE.
	settings map[string]string
	// traefiks is how Traefik's answer starts. musters is the same for Muster's, and is set only where the manual says that it differs.
	traefiks, musters string
}

func parseSiteProbes(t *testing.T, text string) (probes []siteProbe) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		request, answers, found := strings.Cut(line, " => ")
		words := strings.Fields(request)
		if !found || len(words) < 2 {
			t.Fatalf("%q is not a probe", line)
		}
		p := siteProbe{line: line, method: words[0], url: words[1], header: http.Header{}, settings: map[string]string{}}
		p.traefiks, p.musters, _ = strings.Cut(answers, " | ")
		for _, word := range words[2:] {
			if name, value, _ := strings.Cut(word, "="); !strings.Contains(name, ":") {
				p.settings[name] = value
			} else {
				name, value, _ = strings.Cut(word, ":")
				p.header.Add(name, value)
			}
		}
		probes = append(probes, p)
	}
	return probes
}

// siteAnswer is what a client got, and what the backend saw.
type siteAnswer struct {
	// summary is "closed", or the status and then the backend's name, the Location or the body of a success.
	summary string
	// details has a line for the TLS connection, for each header of the answer, and for each that the backend got.
	details string
}

func (a siteAnswer) startsWith(words string) bool { return strings.HasPrefix(a.summary+" ", words+" ") }

func (a siteAnswer) differenceFrom(traefiks siteAnswer) string {
	lines := func(a siteAnswer) []string { return strings.Split(a.summary+"\n"+a.details, "\n") }
	return "-Traefik +Muster\n" + gocmp.Diff(lines(traefiks), lines(a))
}

// ask sends a probe on a connection of its own.
func (s *site) ask(t *testing.T, p siteProbe) siteAnswer {
	t.Helper()
	if p.method == "UDP" {
		return askUDP(t, rig.Local(s.port(p.url)))
	}
	request, err := http.NewRequestWithContext(t.Context(), p.method, p.url, strings.NewReader(p.settings["body"]))
	rig.Check(t, err)
	request.Header = p.header.Clone()
	// Traefik adds this header where there is none.
	request.Header.Set("Accept-Encoding", "identity")
	if user, password, given := strings.Cut(p.settings["user"], ":"); given {
		request.SetBasicAuth(user, password)
	}
	entryPoint := cmp.Or(p.settings["at"], map[string]string{"http": "web", "https": "websecure"}[request.URL.Scheme])
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx, s.port(entryPoint)) },
		TLSClientConfig: s.tlsConfig(t, p), ForceAttemptHTTP2: true, ResponseHeaderTimeout: 30 * time.Second,
	}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return siteAnswer{summary: "closed"}
	}
	defer func() { _ = response.Body.Close() }()
	return describeSiteAnswer(response)
}

func (p siteProbe) dial(ctx context.Context, port int) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(cmp.Or(p.settings["from"], "127.0.0.1"))}}
	connection, err := dialer.DialContext(ctx, "tcp", rig.Local(port))
	if client := p.settings["proxy"]; err == nil && client != "" {
		_, err = fmt.Fprintf(connection, "PROXY TCP4 %s 127.0.0.1 40000 %d\r\n", client, port)
	}
	return connection, err
}

// tlsConfig verifies nothing, since the certificate is one of the things that are compared.
func (s *site) tlsConfig(t *testing.T, p siteProbe) *tls.Config {
	t.Helper()
	version := map[string]uint16{"1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12}[p.settings["tls"]]
	config := &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS10, MaxVersion: version, ServerName: p.settings["sni"]}
	if names := p.settings["cert"]; names != "" {
		certificate := s.clientCertificate(t, names)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	return config
}

// The headers that differ by docs/reference/http.md, and no others, are left out of the comparison.
var (
	alwaysDifferent = []string{"Date", rig.SawPrefix + "X-Request-Id", rig.SawPrefix + "X-Envoy-External-Address"}
	// A proxy's own answers have its own text.
	differentInOwnAnswers = []string{"Content-Length", "Content-Type", "Server", "X-Content-Type-Options"}
)

// normalizeSeen gives one form to the headers that the manual lets differ only in their form.
func normalizeSeen(header http.Header) {
	for i, hops := range header[rig.SawPrefix+"X-Forwarded-For"] {
		header[rig.SawPrefix+"X-Forwarded-For"][i] = strings.ReplaceAll(hops, ", ", ",")
	}
	for i := range header[rig.SawPrefix+"X-Traefik-Router"] {
		header[rig.SawPrefix+"X-Traefik-Router"][i] = "a hash"
	}
	if header.Get(rig.SawPrefix+"Content-Length") == "0" {
		header.Del(rig.SawPrefix + "Content-Length")
	}
}

func describeSiteAnswer(response *http.Response) siteAnswer {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 20))
	backend := response.Header.Get(rig.BackendHeader)
	if response.StatusCode != http.StatusOK {
		body = nil
	}
	answer := siteAnswer{summary: strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", cmp.Or(response.Header.Get("Location"), backend, string(body))))}
	if state := response.TLS; state != nil {
		leaf := state.PeerCertificates[0]
		certificate := fmt.Sprint(leaf.DNSNames, leaf.SerialNumber)
		if slices.Equal(leaf.RawIssuer, leaf.RawSubject) {
			certificate = "self-signed"
		}
		answer.details = fmt.Sprintln(tls.VersionName(state.Version), state.NegotiatedProtocol, certificate)
	}
	normalizeSeen(response.Header)
	for _, name := range slices.Sorted(maps.Keys(response.Header)) {
		if !slices.Contains(alwaysDifferent, name) && (backend != "" || !slices.Contains(differentInOwnAnswers, name)) {
			answer.details += fmt.Sprintf("%s: %q\n", name, response.Header[name])
		}
	}
	return answer
}

func askUDP(t *testing.T, address string) siteAnswer {
	t.Helper()
	connection, err := new(net.Dialer).DialContext(t.Context(), "udp", address)
	rig.Check(t, err)
	defer func() { _ = connection.Close() }()
	rig.Check(t, connection.SetDeadline(time.Now().Add(5*time.Second)))
	_, _ = connection.Write([]byte("hello")) // The read then fails too.
	answer := make([]byte, 512)
	size, _ := connection.Read(answer)
	return siteAnswer{summary: cmp.Or(string(answer[:size]), "closed")}
}
