package cli

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"

	"github.com/muster/muster/internal/text/controls"
)

// ownEscape stands for ESC in Muster's own colours and redraws until the rest of the output has been
// escaped. It is random, so that no text from elsewhere can hold it.
var ownEscape = rand.Text()

// stream is standard output or standard error. All output goes through one, so that no command can
// show a control character from a catalog, a server or a proxy.
type stream struct {
	*controls.Writer
	file *os.File
}

func newStream(file *os.File) stream { return stream{controls.NewWriter(styledFile{file}), file} }

// styledFile is a writer that turns each [ownEscape] into ESC.
type styledFile struct{ file *os.File }

func (s styledFile) Write(text []byte) (int, error) {
	if _, err := s.file.Write(bytes.ReplaceAll(text, []byte(ownEscape), []byte("\x1b"))); err != nil {
		return 0, err
	}
	return len(text), nil
}

// envoyOutput returns where Envoy is to write one of its own streams. On a terminal it is escaped. Elsewhere Envoy gets the
// file itself, so that its logs never wait for Muster and outlast a Muster that is killed.
func envoyOutput(file *os.File) io.Writer {
	if out := newStream(file); terminalOf(out).rows > 0 {
		return out
	}
	return file
}
