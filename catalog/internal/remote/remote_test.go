package remote

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/wakeup"
)

func TestReadAllKeepsItsLimitAndTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, keys := time.Now(), []time.Duration{3, 2, 2, 1}
		got, err := ReadAll(t.Context(), 2, keys, func(ctx context.Context, key time.Duration) (time.Duration, error) {
			wakeup.Sleep(ctx, key)
			return key, nil
		})
		if took := time.Since(start); err != nil || !slices.Equal(got, keys) || took != 4 {
			t.Errorf("got %v and %v after %s, want the keys after 4ns", got, err, took)
		}
	})
}

func TestReadAllGivesNothingOnceAReadFails(t *testing.T) {
	refused := errors.New("refused")
	got, err := ReadAll(t.Context(), 2, []bool{false, true}, func(ctx context.Context, fails bool) (int, error) {
		if fails {
			return 0, refused
		}
		<-ctx.Done()
		return 1, nil
	})
	if got != nil || !errors.Is(err, refused) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestUnreachableReadsTheSameForEveryRequest(t *testing.T) {
	for _, cause := range []error{
		syscall.ECONNRESET,
		&url.Error{Op: "Get", URL: "/v1/a", Err: syscall.ECONNRESET},
		&url.Error{Op: "Get", URL: "/v1/b", Err: &net.OpError{Op: "read", Source: &net.TCPAddr{Port: 50000}, Err: syscall.ECONNRESET}},
	} {
		if got, want := Unreachable("agent", cause).Error(), "cannot read agent: "+syscall.ECONNRESET.Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTokenFollowsItsFileAndOutlastsARewrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	var token *Token
	_, err := NewToken("fixed", path)
	if !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("a missing file gives %v", err)
	}
	for _, step := range []struct {
		content, want string
		changed       bool
	}{
		{content: "\ufefffirst\r\n", want: "first"},
		{content: "first", want: "first"},
		{content: "\n", want: "first"},
		{content: "second", want: "second", changed: true},
	} {
		if err := os.WriteFile(path, []byte(step.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if token == nil {
			if token, err = NewToken("fixed", path); err != nil {
				t.Fatal(err)
			}
		}
		if changed := token.Reload(); changed != step.changed || token.Value() != step.want {
			t.Errorf("%+v: got %q and %t", step, token.Value(), changed)
		}
	}
}
