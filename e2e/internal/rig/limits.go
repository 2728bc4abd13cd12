package rig

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"testing"
)

// Limits are those of a proxy's process. The zero value is the test's own.
type Limits struct {
	// Descriptors is the hard limit on open files, and also the soft one unless that is given.
	Descriptors, SoftDescriptors int
	// MemoryMiB is stated as Nomad states it to a task. Nothing enforces it.
	MemoryMiB int
}

func (l Limits) apply(c Command) Command {
	if l.MemoryMiB > 0 {
		c = c.With(fmt.Sprint("NOMAD_MEMORY_LIMIT=", l.MemoryMiB))
	}
	if l.Descriptors > 0 {
		script := fmt.Sprintf(`ulimit -Sn %d && ulimit -Hn %d && exec "$0" "$@"`, cmp.Or(l.SoftDescriptors, l.Descriptors), l.Descriptors)
		c.Path, c.Args = "/bin/sh", slices.Concat([]string{"-c", script, c.Path}, c.Args)
	}
	return c
}

// RunEnvoyWithin is RunEnvoy under limits.
func (s *Server) RunEnvoyWithin(tb testing.TB, limits Limits, args ...string) *Envoy {
	tb.Helper()
	e := s.StartEnvoyWithin(tb, Delta, limits, args...)
	e.AwaitReady(tb)
	return e
}

// RunBootstrapWithin has muster bootstrap write a file under no limits, and starts Envoy itself from that under these.
func (s *Server) RunBootstrapWithin(tb testing.TB, limits Limits, args ...string) *Envoy {
	tb.Helper()
	e := &Envoy{AdminAddr: Local(FreePort(tb))}
	bootstrap := Muster(append([]string{"bootstrap", "--envoy-admin-addr", e.AdminAddr, "--xds-addr", s.XDSAddr}, args...)...).Output(tb)
	e.Process = limits.apply(Command{Path: Program("envoy"), Args: []string{
		"-c", WriteFile(tb, "bootstrap.json", bootstrap), "-l", "warn", "--concurrency", "1", "--disable-hot-restart",
	}}).Start(tb)
	Request{To: e.AdminAddr, Path: "/ready"}.AwaitStatus(tb, http.StatusOK)
	tb.Cleanup(func() {
		e.expectNothingRejected(tb)
		if code := e.Stop(); code != 0 {
			tb.Errorf("Envoy ends with code %d", code)
		}
	})
	return e
}
