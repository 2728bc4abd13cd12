package parity

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// recording is the state of a case's Consul once its mesh had settled, and what the probes met under Consul's server.
type recording struct {
	// Consul is the version that was recorded.
	Consul string `json:"consul"`
	// Input is a digest of the registrations and entries.
	Input    string   `json:"input"`
	Outcomes outcomes `json:"outcomes"`
	// Index is the highest of any answer, and is replayed with them all.
	Index uint64 `json:"index"`
	// DefaultPolicy is that of the ACLs, which each answer has in a header.
	DefaultPolicy string   `json:"default_policy"`
	Answers       []answer `json:"answers,omitempty"`
}

// answer is what Consul said to each of some questions. The body of an error is a JSON string.
type answer struct {
	To     []question      `json:"to"`
	Status int             `json:"status"`
	Body   json.RawMessage `json:"body"`
}

// question is a request without whatever has no bearing on the answer, as in "dc1 GET health/service/web".
// Any body follows as a fourth part.
type question string

const (
	rootsPath = "connect/ca/roots"
	leafPath  = "agent/connect/ca/leaf/"
	matchPath = "connect/intentions/match"
)

// waitParameters say how to wait for an answer, or which server is to give it.
var waitParameters = []string{"index", "wait", "hash", "stale", "max_stale", "consistent", "leader", "cached"}

// questionsOf returns what a request to a datacenter's agent asks. That is one question, but for a match of
// intentions, which has one for each name, since Muster batches the names that it happens to know.
func questionsOf(agent datacenter, r *http.Request) (questions []question) {
	query, path := r.URL.Query(), strings.TrimPrefix(r.URL.EscapedPath(), "/v1/")
	dc := cmp.Or(query.Get("dc"), string(agent))
	for _, name := range append(waitParameters, "dc") {
		query.Del(name)
	}
	body, _ := io.ReadAll(r.Body) // A client that has gone gets no answer anyway.
	r.Body = io.NopCloser(bytes.NewReader(body))
	format := func() question {
		target := strings.TrimSuffix(path+"?"+query.Encode(), "?")
		return question(strings.TrimSpace(strings.Join([]string{dc, r.Method, target, string(body)}, " ")))
	}
	if path != matchPath {
		return []question{format()}
	}
	for _, name := range query["name"] {
		query.Set("name", name)
		questions = append(questions, format())
	}
	return questions
}

// parts splits a question. The target is under /v1/.
func (q question) parts() (dc datacenter, method, target, body string) {
	parts := append(strings.SplitN(string(q), " ", 4), "")
	return datacenter(parts[0]), parts[1], parts[2], parts[3]
}

func (q question) path() string {
	_, _, target, _ := q.parts()
	path, _, _ := strings.Cut(target, "?")
	return path
}

func get(dc datacenter, prefix, name string) question {
	return question(string(dc) + " GET " + prefix + url.PathEscape(name))
}

func (w *World) recordingPath() string {
	return rig.Source("e2e/testdata/parity/" + strings.TrimPrefix(w.name, "TestParity") + ".json")
}

func (w *World) recordAgain() string {
	return fmt.Sprintf("record the case again, with Consul 1.16 or later: make parity ONLY=%s CONSUL_BIN=...", strings.TrimPrefix(w.name, "TestParity"))
}

func (w *World) digest(t *testing.T) string {
	t.Helper()
	sum := sha256.Sum256(fmt.Append(nil, toJSON(t, w.c.Services), toJSON(t, w.c.Remote), toJSON(t, w.c.Entries), w.c.ACL))
	return fmt.Sprintf("%x", sum[:8])
}

// save writes a recording, with a line for each item of an answer.
func (w *World) save(t *testing.T, r recording) {
	t.Helper()
	var answers []string
	for _, a := range r.Answers {
		body := string(a.Body)
		var items []json.RawMessage
		if json.Unmarshal(a.Body, &items) == nil && len(items) > 0 {
			var lines []string
			for _, item := range items {
				lines = append(lines, "\n      "+string(item))
			}
			body = "[" + strings.Join(lines, ",") + "]"
		}
		answers = append(answers, fmt.Sprintf("    {\"to\": %s,\n     \"status\": %d, \"body\": %s}", encode(t, a.To, ""), a.Status, body))
	}
	r.Answers = nil
	text := w.contract(strings.TrimSuffix(encode(t, r, "  "), "\n}") + ",\n  \"answers\": [\n" + strings.Join(answers, ",\n") + "\n  ]\n}\n")
	if strings.Contains(text, "PRIVATE KEY") {
		t.Fatal("the recording would have a private key; give it to the case as a variable")
	}
	rig.Check(t, os.WriteFile(w.recordingPath(), []byte(text), 0o644))
}

func encode(t *testing.T, value any, indent string) string {
	t.Helper()
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	rig.Check(t, encoder.Encode(value))
	return strings.TrimSpace(text.String())
}

// load reads the case's recording, and ends the test if the case has changed since.
func (w *World) load(t *testing.T) recording {
	t.Helper()
	text, err := os.ReadFile(w.recordingPath())
	if err != nil {
		t.Fatalf("%v; %s", err, w.recordAgain())
	}
	r := rig.Decode[recording](t, w.expand(string(text)))
	unrecorded := func(p Probe) bool { return !strings.HasPrefix(r.Outcomes[p.Name], p.Want) }
	if r.Input != w.digest(t) || slices.ContainsFunc(w.c.Probes, unrecorded) {
		t.Fatalf("the registrations, entries or probes have changed; %s", w.recordAgain())
	}
	return r
}
