package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/muster/muster/e2e/internal/browser"
	"github.com/muster/muster/e2e/internal/rig"
)

func TestMain(m *testing.M) {
	browser.Prepare()
	os.Exit(rig.Main(m))
}

// inBothProtocols runs a test in State of the World and in Delta, beside the other tests.
func inBothProtocols(t *testing.T, test func(*testing.T, rig.Protocol)) {
	t.Helper()
	t.Parallel()
	for _, protocol := range []rig.Protocol{rig.StateOfTheWorld, rig.Delta} {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// edge is the address of a gateway fleet of that name.
type edge string

func newEdge(t *testing.T) edge {
	t.Helper()
	return edge(rig.Local(rig.FreePort(t)))
}

func (e edge) flag() string { return "--gateway=edge=" + string(e) }

func (e edge) request(host, path string) rig.Request {
	return rig.Request{To: string(e), Host: host, Path: path}
}

func upstreamTag(service string, port int) string {
	return fmt.Sprintf("muster.upstream.%s=%d", service, port)
}

func local(port int) rig.Request { return rig.Request{To: rig.Local(port)} }

// awaitRefused waits until a request gets no answer at all.
func awaitRefused(t *testing.T, request rig.Request) {
	t.Helper()
	rig.Await(t, "the request to be refused", func() error {
		if response, err := request.Try(); err == nil {
			return fmt.Errorf("it is answered with %d", response.Status)
		}
		return nil
	})
}
