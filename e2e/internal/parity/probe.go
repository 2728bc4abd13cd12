package parity

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// requestTimeout ends a request that a proxy accepts and never answers.
const requestTimeout = 10 * time.Second

// Probe is one thing to compare. It must be repeatable, since all are repeated until the mesh has settled.
//
// The outcome of a request is its status, then the backend and the target that reached it, then the chosen headers, as in
// "200 api /path saw:Host=api X-Served=yes". It is "refused" if there is no answer.
type Probe struct {
	Name    string
	Request rig.Request
	// TLS sends the request over TLS, and trusts the authority of [World.Certificates].
	TLS bool
	// Saw are headers of the request as the backend got it, and Headers those of the response.
	Saw, Headers []string
	// Times repeats the request. The outcome is then the distinct ones, sorted and joined by " | ".
	Times int
	// Observe gives the outcome, in place of a request.
	Observe func(w *World) string
	// Want is how the outcome begins under Consul's server. It tells when that mesh has settled.
	Want    string
	Differs *Difference
}

// Difference is a probe's other outcome under Muster. A mixed mesh may have either.
type Difference struct {
	Muster string
	// Documented is some of the words in which a page of docs/reference tells of it.
	Documented string
}

// outcomes are by the name of the probe.
type outcomes map[string]string

func (p Probe) outcome(w *World) string {
	if p.Observe != nil {
		return p.Observe(w)
	}
	if p.TLS {
		p.Request.TLS = rig.Trusting(w.T, w.Certificates)
	}
	distinct := map[string]bool{}
	for range max(p.Times, 1) {
		distinct[p.send()] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(distinct)), " | ")
}

func (p Probe) send() string {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	response, err := p.Request.TryWithin(ctx)
	if err != nil {
		return "refused"
	}
	words := []string{strconv.Itoa(response.Status)}
	if response.Backend() != "" {
		words = append(words, response.Backend(), response.Header.Get(rig.TargetHeader))
	}
	for _, name := range p.Saw {
		words = append(words, "saw:"+name+"="+response.Saw(name))
	}
	for _, name := range p.Headers {
		words = append(words, name+"="+strings.Join(response.Header.Values(name), ", "))
	}
	return strings.Join(words, " ")
}

// round runs every probe once. None counts until each Envoy has a configuration, as a refusal would prove nothing.
func (w *World) round() outcomes {
	var unready string
	for id, envoy := range w.envoys {
		if response, err := (rig.Request{To: envoy.AdminAddr, Path: "/ready"}).Try(); err != nil || response.Status != http.StatusOK {
			unready = max(unready, "(the Envoy of "+id+" is not ready)")
		}
	}
	got := outcomes{}
	for _, probe := range w.c.Probes {
		got[probe.Name] = unready
		if unready == "" {
			got[probe.Name] = probe.outcome(w)
		}
	}
	return got
}

// awaitWanted waits for two equal rounds in which each outcome begins as its probe wants, and returns one.
func (w *World) awaitWanted(t *testing.T) (got outcomes) {
	t.Helper()
	w.T = t
	rig.Await(t, "Consul's mesh to settle", func() error {
		var wrong []error
		before := got
		got = w.round()
		for _, probe := range w.c.Probes {
			switch outcome := got[probe.Name]; {
			case !strings.HasPrefix(outcome, probe.Want):
				wrong = append(wrong, fmt.Errorf("%s: %q, want it to begin with %q", probe.Name, outcome, probe.Want))
			case outcome != before[probe.Name]:
				wrong = append(wrong, fmt.Errorf("%s: %q, after %q", probe.Name, outcome, before[probe.Name]))
			}
		}
		return errors.Join(wrong...)
	})
	for _, probe := range w.c.Probes {
		t.Logf("%s: %s", probe.Name, got[probe.Name])
	}
	return got
}

// awaitOutcomes waits for a round with the outcomes of Consul's mesh. It gives up early if hopeless, which may be nil, reports true.
func (w *World) awaitOutcomes(t *testing.T, m mesh, consul outcomes, hopeless func() bool) {
	t.Helper()
	w.T = t
	rig.Await(t, "the outcomes that Consul's server gave", func() error {
		var wrong []error
		got := w.round()
		for _, probe := range w.c.Probes {
			outcome, want := got[probe.Name], consul[probe.Name]
			if probe.Differs != nil && (m == allMuster || outcome != want) {
				want = probe.Differs.Muster
			}
			if outcome != want {
				wrong = append(wrong, fmt.Errorf("%s: %q, want %q", probe.Name, outcome, want))
			}
		}
		if len(wrong) > 0 && hopeless != nil && hopeless() {
			t.Fatal(errors.Join(wrong...))
		}
		return errors.Join(wrong...)
	})
}

// checkProbes ends the test for a probe that could not fail, and for a difference that the manual does not have.
func checkProbes(t *testing.T, probes []Probe) {
	t.Helper()
	var manual []string
	rig.Check(t, filepath.WalkDir(rig.Source("docs/reference"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			manual = append(manual, strings.Fields(rig.ReadFile(t, path))...)
		}
		return err
	}))
	seen := map[string]bool{"": true}
	for _, probe := range probes {
		switch differs := probe.Differs; {
		case seen[probe.Name] || probe.Want == "":
			t.Fatalf("the probe %q needs a name of its own, and a Want", probe.Name)
		case differs != nil && (differs.Documented == "" || !strings.Contains(strings.Join(manual, " "), differs.Documented)):
			t.Fatalf("%s: no page of docs/reference says %q", probe.Name, differs.Documented)
		}
		seen[probe.Name] = true
	}
}
