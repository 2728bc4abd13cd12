package publish

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/launch/taskapi"
)

func TestWhileNomadIsDownOnlyAReplicaThatHasItsSecretsStarts(t *testing.T) {
	folder := t.TempDir()
	write := func(name string) {
		t.Helper()
		if err := os.WriteFile(filepath.Join(folder, name), []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// Nothing listens on this socket.
	write("api.sock")
	write("nomad_token")
	t.Setenv("NOMAD_SECRETS_DIR", folder)
	task, err := taskapi.New(zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	starts := func(patience time.Duration) bool {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if err := Fetch(ctx, task); err != nil {
			t.Fatal(err)
		}
		return ctx.Err() == nil
	}

	for _, s := range secrets {
		if s.optional {
			continue
		}
		if starts(20 * time.Millisecond) {
			t.Fatalf("it starts without %s", s.file)
		}
		write(s.file)
	}
	if !starts(time.Minute) {
		t.Error("it waits for Nomad, though it has every file that it needs")
	}
}
