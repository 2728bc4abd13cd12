package remote

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog/internal/remote/remotetest"
)

func newTestTransport(t *testing.T, network remotetest.Network, addresses string) *Transport {
	t.Helper()
	servers, err := ParseServers(addresses, "http")
	if err != nil {
		t.Fatal(err)
	}
	return servers.Transport(&http.Transport{DialContext: network.Dial})
}

func fetch(ctx context.Context, transport *Transport, path string) (string, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+Host+path, nil)
	request.Header.Set("Accept-Encoding", "gzip")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %d with %d bytes", transport.servers.Label(ctx), response.StatusCode, len(body))
	}
	return string(body), err
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestAddressesKeepTheirPathAndHideTheirPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := remotetest.Network{}
		network.Serve(t, "a:1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			_, _ = fmt.Fprint(w, r.Host, r.RequestURI, " ", password)
		}))
		transport := newTestTransport(t, network, " http://me:secret@a:1/under/ ,b:1,")
		if got, err := fetch(t.Context(), transport, "/v1/x%2Fy"); got != "a:1/under/v1/x%2Fy secret" || strings.Contains(transport.servers.String(), "secret") {
			t.Errorf("%s gave %q and %v", transport.servers, got, err)
		}
	})
	for list, want := range map[string]string{",": "no address", "a:1,ftp://b": "address 2 is not", "http://me:se/cret@a": "address 1 is not"} {
		_, err := ParseServers(list, "http")
		expectError(t, err, want)
	}
}

func TestOnlyAnotherMachineIsAskedToCompress(t *testing.T) {
	for address, want := range map[string]string{"a:1": "gzip", "192.0.2.1:1": "gzip", "127.0.0.1:1": "identity", "[::1]:1": "identity", "localhost:1": "identity"} {
		synctest.Test(t, func(t *testing.T) {
			network := remotetest.Network{}
			network.Serve(t, address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = fmt.Fprint(w, r.Header.Get("Accept-Encoding"))
			}))
			if got, err := fetch(t.Context(), newTestTransport(t, network, address), "/"); got != want {
				t.Errorf("%s is asked for %q (%v), want %q", address, got, err, want)
			}
		})
	}
}

func TestAnswersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		network := remotetest.Network{}
		network.Serve(t, "a:1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var body io.Writer = w
			size := limit + 1
			switch r.URL.Path {
			case "/fits":
				size = limit
			case "/announced":
				w.Header().Set("Content-Length", fmt.Sprint(size))
				_ = http.NewResponseController(w).Flush()
				remotetest.Hang(w, r)
			case "/packed":
				w.Header().Set("Content-Encoding", "gzip")
				packer := gzip.NewWriter(w)
				defer func() { _ = packer.Close() }()
				body = packer
			case "/error":
				w.WriteHeader(http.StatusInternalServerError)
			}
			_, _ = body.Write(make([]byte, size))
		}))
		transport := newTestTransport(t, network, "a:1")
		transport.maxAnswer = limit
		const tooLarge = "the answer is larger than the limit of 1 MiB"
		for path, want := range map[string]string{"/fits": "", "/chunked": tooLarge, "/announced": tooLarge, "/packed": tooLarge, "/error": fmt.Sprint(maxErrorText, " bytes")} {
			_, err := fetch(t.Context(), transport, path)
			expectError(t, err, want)
		}
		_, err := fetch(Endless(t.Context()), transport, "/chunked")
		expectError(t, err, "")
	})
}

func TestRetryAfterIsHonouredWithinReason(t *testing.T) {
	// A bubble's clock starts at the turn of 2000.
	for header, pause := range map[string]time.Duration{"30": 30 * time.Second, "Sat, 01 Jan 2000 00:01:00 GMT": time.Minute, "120": 2 * time.Minute, "121": 2 * time.Minute, "soon": 0, "-5": 0} {
		synctest.Test(t, func(t *testing.T) {
			network := remotetest.Network{}
			server := network.Serve(t, "a:1", remotetest.Refuse(http.StatusTooManyRequests, header))
			transport, start := newTestTransport(t, network, "a:1"), time.Now()
			_, _ = fetch(t.Context(), transport, "/")
			for server.TakeRequests(); time.Since(start) < time.Hour; time.Sleep(time.Second) {
				if _, _ = fetch(t.Context(), transport, "/"); server.TakeRequests() > 0 {
					break
				}
			}
			if got := time.Since(start); got != pause {
				t.Errorf("Retry-After: %s gave a pause of %s, want %s", header, got, pause)
			}
		})
	}
}

func TestProberBacksOffWhileNoServerAnswersAndLeavesOneWhoseReadsKeepFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, well := remotetest.Network{}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		a, b := network.Serve(t, "a:1", well), network.Serve(t, "b:1", well)
		transport := newTestTransport(t, network, "a:1,b:1")
		prober := NewProber(transport.servers, func(ctx context.Context) error { _, err := fetch(ctx, transport, "/"); return err })
		go prober.Run(t.Context(), make(chan struct{}, 1))
		expectAfter := func(duration time.Duration, inUse, failure string) {
			t.Helper()
			remotetest.Pass(duration)
			_, err := prober.Take()
			if expectError(t, err, failure); transport.servers.String() != inUse {
				t.Errorf("%s is in use, want %s", transport.servers, inUse)
			}
		}
		prober.Note(io.EOF)
		expectAfter(patience-time.Second, "a:1", "")
		expectAfter(2*time.Second, "b:1", "")
		prober.Note(nil)
		expectAfter(3*patience, "b:1", "")

		a.SetFault(remotetest.Refuse(http.StatusInternalServerError, ""))
		b.SetFault(remotetest.Refuse(http.StatusBadGateway, ""))
		expectAfter(time.Minute, "b:1", "a:1 answered 500 with 20 bytes; b:1 answered 502")
		a.TakeRequests()
		if remotetest.Pass(time.Minute); a.TakeRequests() > 25 {
			t.Error("the probes do not back off")
		}
		a.SetFault(nil)
		expectAfter(ConfirmInterval, "a:1", "")
	})
}
