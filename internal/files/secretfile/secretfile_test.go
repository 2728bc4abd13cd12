package secretfile

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/muster/muster/internal/files/filesize"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func utf16(t *testing.T, text string, bom unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestEveryReaderTakesTheSameEncodings(t *testing.T) {
	const text = "hunter2\r\n"
	for _, content := range []string{text, "\ufeff" + text, utf16(t, text, unicode.UseBOM)} {
		path := write(t, content)
		token, tokenErr := ReadToken(path)
		password, passwordErr := ReadPassword(path)
		whole, wholeErr := ReadSettled(path, filesize.Certificate, time.Now())
		if token != "hunter2" || password != "hunter2" || whole != text {
			t.Errorf("%q gives %q (%v), %q (%v) and %q (%v)", content, token, tokenErr, password, passwordErr, whole, wholeErr)
		}
	}
}

func TestAPasswordKeepsItsSpacesAndBytes(t *testing.T) {
	const want = " a\u00a0b \xe9 "
	if got, err := ReadPassword(write(t, want+"\n")); got != want {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestErrorsNameTheCauseAndNotTheContent(t *testing.T) {
	unmarked, long := utf16(t, "hunter2", unicode.IgnoreBOM), strings.Repeat("hunter2", int(filesize.Token))
	for _, test := range []struct {
		read          func(string) (string, error)
		content, want string
	}{
		{ReadToken, " \n", "is empty"},
		{ReadToken, "# for the edge\nhunter2", "want one word of ASCII"},
		{ReadToken, unmarked, "want one word of ASCII"},
		{ReadToken, long, "limit of 16 KiB"},
		{ReadPassword, "\r\n", "is empty"},
		{ReadPassword, unmarked, "save it as UTF-8"},
		{ReadPassword, long, "limit of 16 KiB"},
	} {
		_, err := test.read(write(t, test.content))
		if message := fmt.Sprint(err); !strings.Contains(message, test.want) || strings.Contains(message, "hunter2") {
			t.Errorf("%.20q: got %v, want %q", test.content, err, test.want)
		}
	}
}

func TestAPipeIsNeverOpenedAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(path, []byte("once\n"), 0o600) }()
	source, err := FollowToken(path)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := source(); got != "once" {
		t.Errorf("got %q and %v", got, err)
	}
	if _, err := ReadSettled(path, filesize.Certificate, time.Now()); !strings.Contains(fmt.Sprint(err), "not a regular file") {
		t.Errorf("got %v", err)
	}
}

func TestACAFileIsTextWithinTheLimit(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	root := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	for _, content := range []string{"\ufeff" + root, utf16(t, root, unicode.UseBOM), "# Autorit\xe9\n" + root} {
		dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS12}}
		if err := LoadClientTLS(dialer.Config, write(t, content), "", ""); err != nil {
			t.Fatal(err)
		}
		connection, err := dialer.DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		_ = connection.Close()
	}
	large := write(t, root+strings.Repeat("\n", int(filesize.Certificate)))
	if err := LoadClientTLS(&tls.Config{MinVersion: tls.VersionTLS12}, large, "", ""); !strings.Contains(fmt.Sprint(err), "limit of 4 MiB") {
		t.Errorf("got %v", err)
	}
}
