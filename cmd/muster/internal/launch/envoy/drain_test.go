package envoy

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// scripted is an Envoy whose load is a function of the time since its drain started.
type scripted struct {
	refusal error
	at      func(time.Duration) (load, error)
	started time.Time
}

func (s *scripted) startDrain(context.Context) error {
	s.started = time.Now()
	return s.refusal
}

func (s *scripted) load(context.Context) (load, error) { return s.at(time.Since(s.started)) }

func until(end time.Duration, before load) func(time.Duration) (load, error) {
	return func(now time.Duration) (load, error) {
		if now < end {
			return before, nil
		}
		return load{arrivals: before.arrivals}, nil
	}
}

func TestDrainEndsWithTheLastWorkOrAtItsBound(t *testing.T) {
	const bound, never = 20 * time.Second, time.Hour
	for name, test := range map[string]struct {
		envoy   scripted
		took    time.Duration
		warning string
	}{
		"it never had traffic": {scripted{at: until(0, load{})}, 0, ""},
		"it has none now":      {scripted{at: until(0, load{arrivals: 7})}, quietTime, ""},
		"a slow request":       {scripted{at: until(5*time.Second, load{requests: 1, arrivals: 1})}, 5 * time.Second, ""},
		"a slow reader":        {scripted{at: until(5*time.Second, load{unsent: 1, arrivals: 1})}, 5 * time.Second, ""},
		"a TCP connection":     {scripted{at: until(never, load{tcpConnections: 1, arrivals: 1})}, bound, "1 TCP connections"},
		"requests between polls": {scripted{at: func(now time.Duration) (load, error) {
			return load{arrivals: 1 + int(min(now, 3*time.Second)/(quietTime/2))}, nil
		}}, 3*time.Second + quietTime, ""},
		"no statistics":      {scripted{at: func(time.Duration) (load, error) { return load{}, errors.New("turned off") }}, bound, "turned off"},
		"no admin interface": {scripted{refusal: errors.New("refused")}, 0, "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				core, warnings := observer.New(zap.WarnLevel)
				start := time.Now()
				drain(t.Context(), &test.envoy, bound, zap.New(core))
				var warning string
				for _, entry := range warnings.All() {
					warning, _ = entry.ContextMap()["error"].(string)
				}
				if took := time.Since(start); took != test.took || !strings.Contains(warning, test.warning) || (warning == "") != (test.warning == "") {
					t.Errorf("it took %s and warned of %q, want %s and %q", took, warning, test.took, test.warning)
				}
			})
		})
	}
}

func TestLoadLeavesOutEnvoysOwnPagesAndIdleHTTPConnections(t *testing.T) {
	const stats = `http.admin.downstream_cx_active: 1
http.admin.downstream_cx_total: 9
http.admin.downstream_rq_active: 1
http.admin.downstream_rq_total: 9
http.muster_ready.downstream_cx_active: 1
http.muster_ready.downstream_cx_total: 4
http.muster_ready.downstream_cx_tx_bytes_buffered: 80
http.muster_ready.downstream_rq_active: 1
http.muster_ready.downstream_rq_total: 4
http.web.downstream_cx_active: 5
http.web.downstream_cx_total: 6
http.web.downstream_cx_tx_bytes_buffered: 700
http.web.downstream_rq_active: 2
http.web.downstream_rq_total: 30
listener.127.0.0.1_7001.downstream_cx_active: 1
listener.127.0.0.1_7001.downstream_cx_total: 4
listener.127.0.0.1_8080.downstream_cx_active: 8
listener.127.0.0.1_8080.downstream_cx_total: 16
listener.127.0.0.1_8080.worker_0.downstream_cx_active: 8
listener.127.0.0.1_8080.worker_0.downstream_cx_total: 16
listener.admin.downstream_cx_active: 1
listener.admin.downstream_cx_total: 9
listener.admin.main_thread.downstream_cx_active: 1
`
	if got, err := parseLoad(stats); err != nil || got != (load{requests: 2, tcpConnections: 3, unsent: 700, arrivals: 40}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseLoad(""); err == nil {
		t.Error("an Envoy with no statistics counts as idle")
	}
}
