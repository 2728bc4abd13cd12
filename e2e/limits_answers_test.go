package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// answerCap has room for a JSON reader's buffer, which doubles as it fills, and for a second read before the first is freed.
var answerCap = rig.Cap{MiB: 3584, CPU: 2 * time.Minute}

// inFrontOf passes requests on to a catalog, except those for one path.
func inFrontOf(t *testing.T, address, path string, handler http.HandlerFunc) string {
	t.Helper()
	behind := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: strings.TrimPrefix(address, "http://")})
	behind.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	mux := http.NewServeMux()
	mux.Handle("/", behind)
	mux.Handle(path, handler)
	front := httptest.NewServer(mux)
	t.Cleanup(front.Close)
	return front.URL
}

// writePadded writes that many bytes: a head, spaces and a tail.
func writePadded(w io.Writer, size int, head, tail string) error {
	_, err := io.WriteString(w, head)
	spaces := bytes.Repeat([]byte(" "), mib)
	for left := size - len(head) - len(tail); left > 0 && err == nil; left -= len(spaces) {
		_, err = w.Write(spaces[:min(left, len(spaces))])
	}
	if err == nil {
		_, err = io.WriteString(w, tail)
	}
	return err
}

func TestLimitsOfAnswers(t *testing.T) {
	heavy(t)
	trial := func(flag, address, path, head, tail string) limitTrial {
		return limitTrial{512 * mib, "the answer is larger than the limit of 512 MiB", answerCap, func(t *testing.T, size int) rig.Command {
			var read atomic.Bool
			front := inFrontOf(t, address, path, func(w http.ResponseWriter, r *http.Request) {
				if read.Store(true); r.FormValue("index") != "" {
					<-r.Context().Done()
					return
				}
				for _, program := range []string{"Consul", "Nomad"} {
					w.Header().Set("X-"+program+"-Index", "1")
					w.Header().Set("X-"+program+"-Lastcontact", "0")
					w.Header().Set("X-"+program+"-Knownleader", "true")
				}
				_ = writePadded(w, size, head, tail) // Past the limit, Muster hangs up.
			})
			t.Cleanup(func() {
				if !read.Load() {
					t.Errorf("Muster did not ask for %s", path)
				}
			})
			return rig.Muster("check", flag, front)
		}}
	}
	tryLimits(t, map[string]limitTrial{
		"Consul":   trial("--consul", rig.StartConsul(t, rig.ConsulOptions{}).Addr, "/v1/catalog/services", "{", "}"),
		"Nomad":    trial("--nomad", rig.StartNomad(t, rig.NomadOptions{}).Addr, "/v1/services", "[", "]"),
		"Marathon": trial("--marathon", marathontest.Start(t, marathontest.Options{}).URL, "/v2/apps", `{"apps": [`, "]}"),
	})
}

func TestLimitsOfEvents(t *testing.T) {
	heavy(t)
	for name, test := range map[string]struct {
		flag, address, path, head, tail string
		limit                           int
	}{
		"Nomad":    {"--nomad", rig.StartNomad(t, rig.NomadOptions{}).Addr, "/v1/event/stream", "{", "}", 512 * mib},
		"Marathon": {"--marathon", marathontest.Start(t, marathontest.Options{}).URL, "/v2/events", "event: other\ndata: {", "}\n\n", 64 * mib},
	} {
		for size, fits := range map[int]bool{test.limit: true, test.limit + 1: false} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				var streams atomic.Int32
				written := make(chan error, 1)
				front := inFrontOf(t, test.address, test.path, func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Content-Type", "text/event-stream")
					if streams.Add(1) == 1 {
						// More follows than any socket's buffer holds, so the writes end well only if Muster reads on.
						err := writePadded(w, size, test.head, test.tail)
						for i := 0; i < 64 && err == nil; i++ {
							err = writePadded(w, mib, test.head, test.tail)
						}
						written <- err
					}
					_ = http.NewResponseController(w).Flush()
					<-r.Context().Done()
				})
				server := rig.Serve(t, test.flag, front)
				server.Limit(t, answerCap)
				if err := <-written; (err == nil) != fits {
					t.Fatalf("writing the stream gave %v", err)
				}
				rig.Await(t, "the stream to be opened again", func() error {
					if !fits && streams.Load() < 2 {
						return io.EOF
					}
					return nil
				})
				server.AwaitNoProblems(t)
			})
		}
	}
}
