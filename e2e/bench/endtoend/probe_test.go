package endtoend

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// prober asks a gateway for services, on connections that it keeps.
type prober struct {
	gateway   string
	transport *http.Transport
}

// firstAnswer returns when the gateway first led to the backend. The pause between requests grows to
// a fiftieth of the time so far, so that asking takes little from the cores that the gateway needs.
func (p prober) firstAnswer(ctx context.Context, s service, backend *rig.Backend) (time.Time, error) {
	const patience, shortestPause = time.Minute, 2 * time.Millisecond
	for start := time.Now(); ; time.Sleep(max(shortestPause, time.Since(start)/50)) {
		if err := p.ask(ctx, s, backend); err == nil || time.Since(start) > patience {
			return time.Now(), err
		}
	}
}

func (p prober) ask(ctx context.Context, s service, backend *rig.Backend) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.gateway, nil)
	if err != nil {
		return err
	}
	request.Host = s.host()
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if got := response.Header.Get(rig.BackendHeader); response.StatusCode != http.StatusOK || got != backend.Name {
		err = fmt.Errorf("%s answers %d from %q, want 200 from %q", s.host(), response.StatusCode, got, backend.Name)
	}
	_, _ = io.Copy(io.Discard, response.Body)
	return err
}
