package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// These are parts of TestSameFilesAsTraefik.

func (s *fileSite) testMirrors(t *testing.T) {
	post := func(r rig.Request, body string) string {
		r.Method, r.Path, r.Body = http.MethodPost, "/x?"+r.To, []byte(body)
		r.Expect(t, http.StatusOK)
		return "POST " + r.Host + r.Path + " "
	}
	await := func(request string) {
		rig.Await(t, "the copy", func() error {
			if _, found := s.copies.Load(request); !found {
				return fmt.Errorf("%q has not come", request)
			}
			return nil
		})
	}
	s.onBoth("mirrored.test", func(r rig.Request) { await(post(r, "whole") + "whole") })
	s.onBoth("headless.test", func(r rig.Request) { await(post(r, strings.Repeat("private", 1<<15))) })
	s.onBoth("small.test", func(r rig.Request) {
		large := post(r, "too large") + "too large"
		await(post(r, "small") + "small")
		if _, found := s.copies.Load(large); found {
			t.Errorf("%q is mirrored", large)
		}
	})
}

func (s *fileSite) testHashes(t *testing.T) {
	for _, host := range []string{"hashed.test", "hashedpools.test"} {
		// Traefik goes by the client's port too.
		request, servers := rig.Request{To: rig.Address(envoyIP, s.ports["web"]), Host: host}, map[string]bool{}
		answerer := func() string { return strings.Fields(request.Expect(t, http.StatusOK).Header.Get("X-Seen"))[0] }
		for i := range 30 {
			request.From = fmt.Sprint("127.0.6.", i+1)
			first := answerer()
			if servers[first] = true; answerer() != first {
				t.Errorf("%s moves the client %s away from %s", host, request.From, first)
			}
		}
		if len(servers) != 2 {
			t.Errorf("%s sends all clients to %v", host, servers)
		}
	}
}

func (s *fileSite) testTimeouts(t *testing.T) {
	for _, host := range []string{"slow.test", "slowfirst.test"} {
		s.onBoth(host, func(r rig.Request) {
			s.unanswered.Store(0)
			r.Expect(t, http.StatusGatewayTimeout)
			if sent := s.unanswered.Load(); sent > 1 {
				t.Errorf("%s sends a request %d times before it gives up", r.To, sent)
			}
		})
	}
	// A connection that closes in time is still no failure.
	rig.Request{To: rig.Address(envoyIP, s.ports["web"]), Host: "dropping.test"}.Expect(t, http.StatusOK)
}

func (s *fileSite) testKeysStayPrivate(t *testing.T) {
	texts := map[string]string{"the log": s.server.Output(), "status": s.server.Ask(t, "status", "--json"), "render": s.server.Ask(t, "render", "--gateway", "edge")}
	expectAll(t, texts["render"], "securesso+2EforwardAuth", "routers+2Eyml+231")
	for _, host := range []string{"securesso.test", "mutual.test", "carried.test"} {
		texts["explain "+host] = s.server.Ask(t, "explain", fmt.Sprintf("http://%s:%d/", host, s.ports["web"]), "--json")
	}
	rig.Await(t, "the saved state", func() error {
		_, err := os.Stat(filepath.Join(s.state, "catalog.state"))
		return err
	})
	rig.Check(t, filepath.WalkDir(s.state, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // A draft may be gone by now.
			texts[path] = string(content)
		}
		return err
	}))
	for _, name := range []string{"second.key.pem", "inline.key.pem"} {
		key, err := strconv.Unquote(s.values[name])
		rig.Check(t, err)
		for where, text := range texts {
			if strings.Contains(text, strings.Split(key, "\n")[1]) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(key))[:120]) {
				t.Errorf("%s has %s", where, name)
			}
		}
	}
}
