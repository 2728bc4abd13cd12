package file

import (
	"errors"
	"io/fs"
	"sync"
	"testing"
	"time"
)

// watching runs the source and returns a function that waits for the next report.
func watching(t *testing.T, path string, poll time.Duration) (await func(want string)) {
	t.Helper()
	sink := make(reports, 100)
	var running sync.WaitGroup
	running.Go(func() { source{Options{Path: path}, poll}.Watch(t.Context(), sink) })
	t.Cleanup(running.Wait)
	return func(want string) {
		t.Helper()
		select {
		case got := <-sink:
			if got != want {
				t.Fatalf("reported %q, want %q", got, want)
			}
		case <-time.After(10 * time.Second):
			t.Fatalf("nothing was reported, want %q", want)
		}
	}
}

// noPolling makes a missed event fail the test.
const noPolling = time.Hour

func TestEachWayOfSavingIsNoticed(t *testing.T) {
	kubernetes := func(f folder, version string) {
		f.write("d/.."+version+"/c.yaml", listing(version))
		f.link("d/..data", ".."+version)
		if version == "v1" {
			f.link("d/c.yaml", "..data/c.yaml")
		} else {
			f.remove("d/..v1")
		}
	}
	renameSave := func(f folder, version string) {
		f.write("d/.draft", listing(version))
		f.rename("d/.draft", "d/c.yaml")
	}
	for name, test := range map[string]struct {
		watched string
		save    func(f folder, version string)
	}{
		"rename":           {"d/c.yaml", renameSave},
		"rename in folder": {"d", renameSave},
		"symlink swap": {"c.yaml", func(f folder, version string) {
			f.write(version+"/c.yaml", listing(version))
			f.link("c.yaml", version+"/c.yaml")
		}},
		"symlink's target": {"c.yaml", func(f folder, version string) {
			if renameSave(f, version); version == "v1" {
				f.link("c.yaml", "d/c.yaml")
			}
		}},
		"folder swap": {"current", func(f folder, version string) {
			f.write(version+"/c.yaml", listing(version))
			f.link("current", version)
		}},
		"Kubernetes file":   {"d/c.yaml", kubernetes},
		"Kubernetes folder": {"d", kubernetes},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t)
			test.save(f, "v1")
			await := watching(t, f.path(test.watched), noPolling)
			await("v1")
			for _, version := range []string{"v2", "v3", "v4"} {
				test.save(f, version)
				await(version)
			}
		})
	}
}

func TestFileThatJoinsAFolderIsFollowedAtOnce(t *testing.T) {
	f := newFolder(t)
	f.write("d/1.yaml", listing("a"))
	await := watching(t, f.path("d"), noPolling)
	await("a")
	f.write("d/.draft", listing("b"))
	f.rename("d/.draft", "d/2.yaml")
	await("a b")
	// An edit in place of the same length, so that no scan can see it half done.
	f.overwrite("d/2.yaml", listing("c"))
	await("a c")
	f.remove("d/1.yaml")
	await("c")
}

func TestPollingFindsWhatRaisesNoEvent(t *testing.T) {
	f := newFolder(t)
	f.write("releases/v1/d/c.yaml", listing("v1"))
	f.link("current", "releases/v1")
	await := watching(t, f.path("current/d/c.yaml"), 10*time.Millisecond)
	await("v1")
	for _, version := range []string{"v2", "v3"} {
		f.write("releases/"+version+"/d/c.yaml", listing(version))
		f.link("current", "releases/"+version)
		await(version)
	}
}

func TestNewRefusesAMissingPath(t *testing.T) {
	if _, err := New(Options{Path: newFolder(t).path("typo.yaml")}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want ErrNotExist", err)
	}
}
