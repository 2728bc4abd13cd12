package taskapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/zap"
)

// serveTaskAPI gives the test the folder of a task, whose API gives these answers in turn. An empty one is a failure.
func serveTaskAPI(t *testing.T, answers <-chan string) {
	t.Helper()
	t.Chdir(t.TempDir()) // A socket's path must be short.
	t.Setenv("NOMAD_SECRETS_DIR", ".")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", "api.sock")
	if err == nil {
		err = os.WriteFile("nomad_token", []byte("identity"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Nomad-Token") != "identity" || r.FormValue("namespace") != "infra" {
			t.Errorf("asked for %s with the token %q", r.URL, r.Header.Get("X-Nomad-Token"))
		}
		select {
		case <-r.Context().Done():
		case answer := <-answers:
			w.Header().Set("X-Nomad-Index", "7")
			w.Header().Set("X-Nomad-Lastcontact", "0")
			if answer == "" {
				w.WriteHeader(http.StatusInternalServerError)
			}
			_, _ = io.WriteString(w, answer)
		}
	}))
	_ = server.Listener.Close()
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
}

func TestAFileFollowsAServiceAndOutlastsAnOutage(t *testing.T) {
	answers, answered, path := make(chan string), make(chan struct{}), filepath.Join(t.TempDir(), "servers")
	serveTaskAPI(t, answers)
	client, err := New(zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	var mirror sync.WaitGroup
	defer mirror.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	mirror.Go(func() { client.Mirror(ctx, Addresses("infra", "muster-xds"), path, func() { answered <- struct{}{} }) })

	const two = "10.0.0.1:2\n[fd00::1]:1\n"
	for _, step := range []struct {
		answers []string
		want    string
	}{
		{[]string{`[{"Address": "fd00::1", "Port": 1}, {"Address": "10.0.0.1", "Port": 2}, {"Address": "10.0.0.2"}]`}, two},
		{[]string{"", "[]"}, two},
		{[]string{`[{"Address": "10.0.0.3", "Port": 3}]`}, "10.0.0.3:3\n"},
	} {
		for _, answer := range step.answers {
			answers <- answer
		}
		<-answered
		if got, err := os.ReadFile(path); string(got) != step.want {
			t.Fatalf("after %q the file has %q, %v; want %q", step.answers, got, err, step.want)
		}
	}
}
