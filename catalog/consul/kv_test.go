package consul

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// kvScript is a Consul whose every answer a test gives, so that it also sees every request.
type kvScript struct {
	t        *testing.T
	ctx      context.Context
	requests chan kvRequest
	reports  chan string
}

type kvRequest struct {
	// text is "list INDEX TOKEN" or "get INDEX TOKEN", without what is absent.
	text   string
	answer chan kvAnswer
}

type kvAnswer struct {
	status      int
	index, body string
}

func kvKeys(index string, keys ...string) kvAnswer {
	if len(keys) == 0 {
		return kvAnswer{status: http.StatusNotFound, index: index}
	}
	var pairs []string
	for _, key := range keys {
		pairs = append(pairs, fmt.Sprintf(`{"Key":"tree/%s","Value":"dg=="}`, key))
	}
	return kvAnswer{http.StatusOK, index, "[" + strings.Join(pairs, ",") + "]"}
}

func watchKV(t *testing.T, options Options) *kvScript {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	t.Cleanup(cancel)
	s := &kvScript{t: t, ctx: ctx, requests: make(chan kvRequest), reports: make(chan string, 16)}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	options.Address = server.URL
	kv, err := NewKV(options)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		kv.WatchPrefix(t.Context(), "tree/", func(values map[string][]byte, err error) {
			text := "values:"
			for _, key := range slices.Sorted(maps.Keys(values)) {
				text += fmt.Sprintf(" %s=%s", key, values[key])
			}
			if err != nil {
				text = "error: " + strings.TrimPrefix(err.Error(), server.URL+" ")
			}
			s.reports <- text
		})
	})
	t.Cleanup(running.Wait)
	return s
}

func (s *kvScript) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/v1/"+namesFeed {
		_, _ = w.Write([]byte("{}"))
		return
	}
	if r.URL.Path != "/v1/kv/tree/" {
		s.t.Errorf("asked for %s", r.URL.Path)
	}
	verb := "get"
	if r.URL.Query().Has("recurse") {
		verb = "list"
	}
	words := strings.Fields(verb + " " + r.URL.Query().Get("index") + " " + r.Header.Get("X-Consul-Token"))
	request := kvRequest{strings.Join(words, " "), make(chan kvAnswer, 1)}
	select {
	case s.requests <- request:
	case <-r.Context().Done():
	}
	select {
	case answer := <-request.answer:
		if answer.index != "" {
			w.Header().Set("X-Consul-Index", answer.index)
		}
		w.WriteHeader(answer.status)
		_, _ = w.Write([]byte(answer.body))
	case <-r.Context().Done():
	}
}

func (s *kvScript) expect(want string) chan<- kvAnswer {
	s.t.Helper()
	select {
	case request := <-s.requests:
		if request.text != want {
			s.t.Fatalf("the request is %q, want %q", request.text, want)
		}
		return request.answer
	case <-s.ctx.Done():
		s.t.Fatalf("gave up waiting for the request %q", want)
		return nil
	}
}

func (s *kvScript) expectReport(want string) {
	s.t.Helper()
	select {
	case got := <-s.reports:
		if got != want {
			s.t.Fatalf("the report is %q, want %q", got, want)
		}
	case <-s.ctx.Done():
		s.t.Fatalf("gave up waiting for the report %q", want)
	}
}

const kvDoubt = "error: keys vanished with no rise of its index"

func TestKVFollowsTheIndexRules(t *testing.T) {
	t.Parallel()
	s := watchKV(t, Options{})
	for _, step := range []struct {
		request string
		answer  kvAnswer
		report  string
	}{
		{"list", kvKeys("10", "a"), "values: tree/a=v"},
		{"list 10", kvKeys("12", "a", "b"), "values: tree/a=v tree/b=v"},
		{"list 12", kvKeys("12", "restored"), kvDoubt + "\nvalues: tree/restored=v"},
		{"list 12", kvKeys("5", "lower"), kvDoubt + "\nvalues: tree/lower=v"},
		{"list", kvKeys("0", "lower", "zero"), "values: tree/lower=v tree/zero=v"},
		{"list 1", kvAnswer{http.StatusInternalServerError, "1", "No cluster leader"}, "error: answered 500: No cluster leader"},
		{"list", kvAnswer{http.StatusOK, "7", "[null]"}, "error: listed a null entry under tree/"},
		{"list", kvKeys(""), "error: listed nothing under tree/ and gave no index, so it does not answer as Consul does"},
		{"list", kvKeys("8", "a"), "values: tree/a=v"},
	} {
		s.expect(step.request) <- step.answer
		for report := range strings.SplitSeq(step.report, "\n") {
			s.expectReport(report)
		}
	}
	s.expect("list 8")
}

func TestKVTellsMissingRightsFromAnEmptyPrefix(t *testing.T) {
	t.Parallel()
	s := watchKV(t, Options{})
	s.expect("list") <- kvKeys("10")
	s.expect("get") <- kvAnswer{status: http.StatusForbidden, body: "Permission denied"}
	s.expectReport(`error: answered 403: the ACL token is unknown, or lacks read access to key_prefix "tree/"`)

	// The rights arrive between the list and the probe.
	s.expect("list") <- kvKeys("10")
	s.expect("get") <- kvKeys("10")
	s.expect("list") <- kvKeys("10", "a")
	s.expectReport("values: tree/a=v")

	s.expect("list 10") <- kvKeys("11")
	s.expect("get") <- kvKeys("11")
	s.expect("list") <- kvKeys("11")
	s.expectReport("values:")
	s.expect("list 11")
}

func TestKVReadsAgainWithANewToken(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "token")
	write := func(token string) {
		if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("old")
	s := watchKV(t, Options{TokenFile: file})
	s.expect("list old") <- kvKeys("10", "a")
	s.expectReport("values: tree/a=v")
	s.expect("list 10 old")
	write("new")
	s.expect("list new") <- kvKeys("10", "b")
	s.expectReport(kvDoubt)
	s.expectReport("values: tree/b=v")
}
