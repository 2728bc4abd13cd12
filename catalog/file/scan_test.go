package file

import (
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/internal/files/filewatch"
)

// scanning returns a check that scans as if some time had passed, and compares what is reported.
func scanning(t *testing.T, root string) func(after time.Duration, want ...string) {
	t.Helper()
	files, now := newScanner(root), time.Now()
	return func(after time.Duration, want ...string) {
		t.Helper()
		now = now.Add(after)
		sink := make(reports, 10)
		files.scan(now, sink)
		var got []string
		for len(sink) > 0 {
			got = append(got, <-sink)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("reported %q, want %q", got, want)
		}
	}
}

func TestBrokenFileFailsOnceAndRecovers(t *testing.T) {
	f := newFolder(t)
	f.write("c.yaml", listing("a"))
	scan := scanning(t, f.path("c.yaml"))
	scan(0, "a")
	scan(0)
	for _, text := range []string{broken, "", "services:\n"} {
		f.write("c.yaml", text)
		scan(0, failure)
		scan(0)
	}
	f.write("c.yaml", listing("a"))
	scan(0, "a")
	f.write("c.yaml", "services: []")
	scan(0, "")
}

func TestBriefAbsenceGoesUnnoticed(t *testing.T) {
	f := newFolder(t)
	f.write("c.yaml", listing("a"))
	scan := scanning(t, f.path("c.yaml"))
	scan(0, "a")
	f.rename("c.yaml", "c.yaml~")
	scan(0)
	f.write("c.yaml", listing("b"))
	scan(filewatch.AbsenceGrace, "b")

	f.remove("c.yaml")
	scan(0)
	scan(filewatch.AbsenceGrace, failure)
	f.write("c.yaml", listing("b"))
	scan(0, "b")
}

func TestFolder(t *testing.T) {
	f := newFolder(t)
	f.write("d/1.yaml", listing("a"))
	f.write("d/2.JSON", `{"services": [{"name": "b"}]}`)
	for _, ignored := range []string{".1.yaml", "1.yaml~", "notes.txt", "sub.yaml/3.yaml"} {
		f.write("d/"+ignored, broken)
	}
	scan := scanning(t, f.path("d"))
	scan(0, "a b")

	f.write("d/1.yaml", broken)
	f.write("d/3.yml", listing("c"))
	f.write("d/4.yml", broken)
	scan(0, "a b c !1.yaml !4.yml")

	f.remove("d/1.yaml")
	f.remove("d/4.yml")
	scan(0, "a b c !1.yaml")
	scan(filewatch.AbsenceGrace, "b c")

	f.rename("d", "away")
	scan(time.Hour, failure)
	f.rename("away", "d")
	scan(0, "b c")
}

func TestFolderWithABrokenFileAtTheStartIsNotRead(t *testing.T) {
	f := newFolder(t)
	f.write("0.yaml", "services: []")
	f.write("1.yaml", broken)
	scan := scanning(t, f.root)
	scan(0, failure)
	f.remove("1.yaml")
	scan(0, "")
}

// halfWrite leaves a valid beginning in a file that is still open.
func halfWrite(f folder, name string) *os.File {
	if runtime.GOOS != "linux" {
		f.t.Skip("only Linux tells whether a file is open for writing")
	}
	writer, err := os.Create(f.path(name))
	f.must(err)
	f.t.Cleanup(func() { _ = writer.Close() })
	_, err = writer.WriteString(listing("half"))
	f.must(err)
	return writer
}

func TestHalfWrittenFileIsNotRead(t *testing.T) {
	for name, running := range map[string]bool{"at the start": false, "later": true} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t)
			f.write("c.yaml", listing("a"))
			scan := scanning(t, f.root)
			if running {
				scan(0, "a")
			}
			writer := halfWrite(f, "c.yaml")
			scan(0)
			_, err := writer.WriteString("- name: rest\n")
			f.must(err)
			f.must(writer.Close())
			scan(0, "half rest")
		})
	}
}

func TestSilentWriterIsNotWaitedForForEver(t *testing.T) {
	f := newFolder(t)
	writer := halfWrite(f, "c.yaml")
	scan := scanning(t, f.path("c.yaml"))
	scan(filewatch.WriterPatience/3, "half")

	_, err := writer.WriteString("- name: rest\n")
	f.must(err)
	scan(0)
	scan(filewatch.WriterPatience, "half rest")
}
