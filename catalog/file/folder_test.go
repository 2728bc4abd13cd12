package file

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/muster/muster/catalog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// reports is a sink that turns each call into a line: service names, then "!" before each mistake.
type reports chan string

func (r reports) Update(update catalog.Update) {
	var words []string
	for _, service := range update.Services {
		words = append(words, service.Name.Name)
	}
	for _, problem := range update.Problems {
		words = append(words, "!"+filepath.Base(problem.Subject))
	}
	r <- strings.Join(words, " ")
}

func (r reports) Fail(error) { r <- failure }

const (
	failure = "!source"
	broken  = "services: [{"
)

func listing(name string) string { return "services:\n- name: " + name + "\n" }

// folder is a scratch folder whose operations fail the test.
type folder struct {
	t    *testing.T
	root string
}

func newFolder(t *testing.T) folder {
	t.Helper()
	return folder{t, t.TempDir()}
}

func (f folder) path(name string) string { return filepath.Join(f.root, name) }

func (f folder) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f folder) write(name, text string) {
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.must(os.WriteFile(f.path(name), []byte(text), 0o644))
}

func (f folder) overwrite(name, text string) {
	writer, err := os.OpenFile(f.path(name), os.O_WRONLY, 0)
	f.must(err)
	_, err = writer.WriteString(text)
	f.must(errors.Join(err, writer.Close()))
}

func (f folder) rename(from, to string) { f.must(os.Rename(f.path(from), f.path(to))) }

func (f folder) remove(name string) { f.must(os.RemoveAll(f.path(name))) }

// link makes or replaces a symlink in one step.
func (f folder) link(name, target string) {
	f.must(os.Symlink(target, f.path(name+".new")))
	f.rename(name+".new", name)
}
