package parity

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	policyHeader = "X-Consul-Default-Acl-Policy"
	// unrecordedGrace is how long Muster has to do without an answer that the recording lacks.
	unrecordedGrace = 20 * time.Second
)

// replayer is Consul's HTTP API as it was recorded, with a new certificate authority.
type replayer struct {
	addresses map[datacenter]string
	recording recording
	answers   map[question]answer
	authority *authority

	mu sync.Mutex
	// unrecorded has the time at which each question with no answer was first asked.
	unrecorded map[question]time.Time
}

func startReplayer(t *testing.T, w *World, recorded recording) *replayer {
	t.Helper()
	r := &replayer{addresses: map[datacenter]string{}, recording: recorded, answers: map[question]answer{}, unrecorded: map[question]time.Time{}}
	for _, a := range recorded.Answers {
		for _, q := range a.To {
			r.answers[q] = a
		}
	}
	r.authority = newAuthority(t, rig.Decode[api.CARootList](t, string(r.answers[get(primary, rootsPath, "")].Body)).TrustDomain)
	for _, dc := range w.datacenters() {
		r.addresses[dc] = serve(t, func(w http.ResponseWriter, request *http.Request) { r.handle(dc, w, request) })
	}
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.unrecorded) > 0 {
			t.Logf("Muster asked what the recording does not have: %q; %s", slices.Sorted(maps.Keys(r.unrecorded)), w.recordAgain())
		}
	})
	return r
}

// lacksAnswers reports whether Muster has long been waiting for an answer that was not recorded.
func (r *replayer) lacksAnswers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(r.unrecorded)), func(asked time.Time) bool { return time.Since(asked) > unrecordedGrace })
}

func (r *replayer) handle(agent datacenter, w http.ResponseWriter, request *http.Request) {
	// This port may be the one that the recorded agent had for gRPC, which is not replayed.
	if !strings.HasPrefix(request.URL.Path, "/v1/") {
		http.NotFound(w, request)
		return
	}
	questions := questionsOf(agent, request)
	r.block(request)
	w.Header().Set("X-Consul-Index", strconv.FormatUint(r.recording.Index, 10))
	w.Header().Set("X-Consul-LastContact", "0")
	w.Header().Set("X-Consul-KnownLeader", "true")
	w.Header().Set(policyHeader, r.recording.DefaultPolicy)
	var bodies []json.RawMessage
	for _, q := range questions {
		a := r.answer(q)
		if a.Status != http.StatusOK {
			var text string
			_ = json.Unmarshal(a.Body, &text) // The status is answer enough.
			http.Error(w, text, a.Status)
			return
		}
		bodies = append(bodies, a.Body)
	}
	_, _ = w.Write(merge(bodies))
}

// block has a blocking query run out, since nothing ever changes.
func (r *replayer) block(request *http.Request) {
	query := request.URL.Query()
	index, _ := strconv.ParseUint(query.Get("index"), 10, 64) // With none, the query does not block.
	if index < r.recording.Index {
		return
	}
	wait, _ := time.ParseDuration(query.Get("wait")) // With none, Consul's default applies.
	select {
	case <-time.After(cmp.Or(wait, 5*time.Minute)):
	case <-request.Context().Done():
	}
}

// merge joins the objects that answer several questions.
func merge(bodies []json.RawMessage) []byte {
	if len(bodies) == 1 {
		return bodies[0]
	}
	all := map[string]json.RawMessage{}
	for _, body := range bodies {
		_ = json.Unmarshal(body, &all) // Each was read as JSON before.
	}
	return succeed(all).Body
}

func succeed(body any) answer {
	text, err := json.Marshal(body)
	if err != nil {
		return fail(http.StatusInternalServerError, err.Error())
	}
	return answer{Status: http.StatusOK, Body: text}
}

func fail(status int, text string) answer { return answer{Status: status, Body: succeed(text).Body} }

func (r *replayer) answer(q question) answer {
	dc, method, target, _ := q.parts()
	path := q.path()
	recorded, found := r.answers[q]
	switch {
	case strings.HasSuffix(path, rootsPath):
		return succeed(r.authority.roots())
	case strings.HasPrefix(path, leafPath):
		service, _ := url.PathUnescape(strings.TrimPrefix(path, leafPath)) // It was escaped from a parsed URL.
		leaf, err := r.authority.leaf(dc, service)
		if err != nil {
			return fail(http.StatusInternalServerError, err.Error())
		}
		return succeed(leaf)
	case found:
		return recorded
	case strings.HasPrefix(target, "catalog/services?node-meta="):
		// Muster probes with meta that no node has, and may not have done so yet when the recording ended.
		return succeed(object{})
	case method == http.MethodGet && path == target && r.listsNothing(dc, path):
		return succeed([]object{})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, asked := r.unrecorded[q]; !asked {
		r.unrecorded[q] = time.Now()
	}
	return fail(http.StatusNotImplemented, "this request was not recorded")
}

// listsNothing reports whether a path that was not recorded must be an empty list. A recording has every service that is
// registered, and every kind of entry that the case writes.
func (r *replayer) listsNothing(dc datacenter, path string) bool {
	// Consul writes one of these itself for each API gateway.
	if path == "config/bound-api-gateway" {
		gateways, recorded := r.answers[get(dc, "config/", api.APIGateway)]
		return !recorded || string(gateways.Body) == "[]"
	}
	kind, isEntries := strings.CutPrefix(path, "config/")
	return isEntries && !strings.Contains(kind, "/") || strings.HasPrefix(path, "health/service/")
}
