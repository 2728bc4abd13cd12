package filesize

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileMayReachItsLimitAndNotPassIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for size, refused := range map[Limit]bool{Token: false, Token + 1: true} {
		if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Token.ReadFile(path)
		if (err != nil) != refused || refused && err.Error() != path+" is larger than the limit of 16 KiB" {
			t.Errorf("%d bytes gave %v", size, err)
		}
	}
}

func TestAPipeIsReadNoFurtherThanTheLimit(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = reader.Close(), writer.Close() }()
	go func() { _, _ = writer.Write(make([]byte, Token+1)) }()
	if _, err := Token.Read(reader); err == nil || !strings.Contains(err.Error(), "limit of 16 KiB") {
		t.Errorf("got %v", err)
	}
}
