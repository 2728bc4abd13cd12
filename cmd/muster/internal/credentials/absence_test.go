package credentials

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/filewatch"
)

func TestATokenFileThatIsBrieflyGoneRevokesNobody(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte("0123456789abcdef\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		c := config.Default()
		c.StateDir = t.TempDir()
		c.Auth.Methods, c.Auth.Tokens = []auth.Method{auth.FileToken}, []config.Token{{Name: "edge", File: path}}
		store := NewStore(c, nil, zap.NewNop())
		if err := store.Open(); err != nil {
			t.Fatal(err)
		}
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		if scan := store.scan(); !scan.Unsettled || len(store.parseTokens()) != 1 {
			t.Errorf("at once, the scan is %+v and the problems are %v", scan, store.Problems())
		}
		time.Sleep(filewatch.AbsenceGrace)
		if scan := store.scan(); scan.Unsettled || len(store.parseTokens()) != 0 {
			t.Errorf("after the grace, the scan is %+v and the problems are %v", scan, store.Problems())
		}
	})
}
