package e2e

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/muster/muster/e2e/internal/rig"
)

func backendOf(t *testing.T, handler http.HandlerFunc) *rig.Backend {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &rig.Backend{Port: rig.Port(server.Listener.Addr().String())}
}

// answerAsAsked reads the request's body, and answers with the status and the number of bytes that the query names.
func answerAsAsked(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	status, _ := strconv.Atoi(r.URL.Query().Get("status"))
	size, _ := strconv.Atoi(r.URL.Query().Get("size"))
	w.Header().Set("X-Own", "own")
	if r.URL.Query().Has("sized") {
		w.Header().Set("Content-Length", strconv.Itoa(size))
	}
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	_, _ = w.Write(bytes.Repeat([]byte("x"), size))
}

func startHealthService(t *testing.T) *rig.Backend {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Check(t, err)
	server := grpc.NewServer()
	healthv1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return &rig.Backend{Port: rig.Port(listener.Addr().String())}
}

// writeOutsidePages returns a file of Traefik's whose error pages are on a server that knows only its own host.
func writeOutsidePages(t *testing.T, app *rig.Backend) string {
	t.Helper()
	pages := backendOf(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.Host, "127.0.0.1:") {
			_, _ = io.WriteString(w, "outside page")
		}
	})
	return rig.WriteFile(t, "dynamic.yml", fmt.Sprintf(`
http:
  routers: {outside: {rule: 'Host("outside.test")', service: app, middlewares: [pages]}}
  middlewares: {pages: {errors: {status: ["500"], service: pages, query: /}}}
  services:
    app: {loadBalancer: {servers: [{url: "http://127.0.0.1:%d"}]}}
    pages: {loadBalancer: {passHostHeader: false, servers: [{url: "http://127.0.0.1:%d"}]}}
`, app.Port, pages.Port))
}

func TestStepsThatReadOrReplaceBodies(t *testing.T) {
	t.Parallel()
	backends := map[string]*rig.Backend{
		"app": backendOf(t, answerAsAsked), "dead": {Port: rig.FreePort(t)}, "health": startHealthService(t),
		"pages": backendOf(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/html")
			_, _ = fmt.Fprintf(w, "page %s %s %s%s", r.Method, r.RequestURI, r.Header.Get("Accept-Language"), r.Header.Get("Range")+r.Header.Get("Authorization"))
		}),
	}
	var catalog strings.Builder
	catalog.WriteString("services:\n")
	for _, s := range [][3]string{
		{"pages", "pages", "routed_by=*"},
		{"gone", "dead", "routed_by=*"},
		{"paged", "app", "error_page.service=pages error_page.statuses=404,500-599 response_headers.set.X-By=route"},
		{"down", "dead", "error_page.service=pages"},
		{"staff", "app", "error_page.service=pages error_page.statuses=401 error_page.path=/login?to={url} basic_auth.users=" + annsHash},
		{"private", "app", "error_page.service=pages basic_auth.users=" + annsHash},
		{"patched", "health", "protocol=grpc"},
		{"unpaged", "app", "error_page.service=gone"},
		{"small", "app", "max_body=1KiB"},
		{"rpc", "health", "grpc_web=true protocol=grpc"},
	} {
		catalog.WriteString(serviceWith(s[0], s[2], backends, s[1]))
	}
	gateway := newEdge(t)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(`
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %q}]
    dialects: [traefik]
    traefik: {file: %q}
    patches:
      - route: patched
        merge: {typed_per_filter_config: {grpc_web: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}}}
`, string(gateway), writeOutsidePages(t, backends["app"])))
	server := rig.Serve(t, "--config", config, "--file", rig.WriteFile(t, "catalog.yaml", catalog.String()))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	send := func(method, target, contentType string, body io.Reader) (rig.Response, string) {
		host, path, _ := strings.Cut(target, "/")
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+string(gateway)+"/"+path, body)
		rig.Check(t, err)
		request.Host = host + ".test"
		request.Header = http.Header{"Accept-Language": {"de"}, "Range": {"bytes=0-1"}, "Content-Type": {contentType}, "Accept": {contentType}}
		if host == "private" {
			request.SetBasicAuth("ann", "password")
		}
		response, err := http.DefaultClient.Do(request)
		rig.Check(t, err)
		defer func() { _ = response.Body.Close() }()
		content, err := io.ReadAll(response.Body)
		rig.Check(t, err)
		return rig.Response{Status: response.StatusCode, Header: response.Header}, string(content)
	}

	for _, c := range []struct {
		method, target string
		sent, status   int
		body, own      string
	}{
		{"GET", "paged/?size=2", 0, 200, "xx", "own"},
		{"GET", "paged/?status=403&size=2", 0, 403, "xx", "own"},
		{"GET", "paged/?status=404", 0, 404, "page GET /404.html de", ""},
		{"GET", "paged/?status=502&size=9", 0, 502, "page GET /502.html de", ""},
		{"GET", "paged/?status=404&size=900000", 0, 404, "page GET /404.html de", ""},
		{"GET", "paged/?status=404&size=2000000&sized", 0, 404, strings.Repeat("x", 2000000), "own"},
		{"POST", "paged/?status=500&size=9", 100000, 500, "page GET /500.html de", ""},
		{"HEAD", "paged/?status=500", 0, 500, "", ""},
		{"GET", "down/", 0, 503, "page GET /503.html de", ""},
		{"GET", "staff/a?b=c&d", 0, 401, "page GET /login?to=http%3A%2F%2Fstaff.test%2Fa%3Fb%3Dc%26d de", ""},
		{"GET", "private/?status=500", 0, 500, "page GET /500.html de", ""},
		{"GET", "outside/?status=500", 0, 500, "outside page", ""},
		{"GET", "unpaged/?status=500&size=2", 0, 500, "xx", "own"},
		{"POST", "small/", 1024, 200, "", "own"},
		{"POST", "small/", 1025, 413, "", ""},
	} {
		response, body := send(c.method, c.target, "text/plain", bytes.NewReader(make([]byte, c.sent)))
		if response.Status != c.status || body != c.body || response.Header.Get("X-Own") != c.own ||
			strings.HasPrefix(c.target, "paged") && response.Header.Get("X-By") != "route" ||
			strings.HasPrefix(c.body, "page") && response.Header.Get("Content-Type") != "text/html" {
			t.Errorf("%s %s: got %d and %.80q with %v", c.method, c.target, response.Status, body, response.Header)
		}
	}
	if response, _ := send("GET", "staff/", "", nil); response.Header.Get("Www-Authenticate") == "" {
		t.Error("a page for a 401 keeps the browser from asking for a password")
	}

	// An empty message, and then the answer SERVING with the frame that has the trailers.
	const check, question, answer = "/grpc.health.v1.Health/Check", "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x02\x08\x01\x80"
	for _, host := range []string{"rpc", "patched"} {
		_, binary := send("POST", host+check, "application/grpc-web+proto", strings.NewReader(question))
		if !strings.HasPrefix(binary, answer) || !strings.Contains(binary, "grpc-status:0") {
			t.Errorf("%s answers gRPC-Web with %q", host, binary)
		}
	}
	_, text := send("POST", "rpc"+check, "application/grpc-web-text", strings.NewReader(base64.StdEncoding.EncodeToString([]byte(question))))
	if !strings.HasPrefix(text, base64.StdEncoding.EncodeToString([]byte(answer[:7]))) {
		t.Errorf("gRPC-Web as text is answered with %q", text)
	}
	server.AwaitNoProblems(t)
}
