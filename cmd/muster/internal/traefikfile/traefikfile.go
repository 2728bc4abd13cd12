// Package traefikfile reads the files of Traefik's file provider and those that they name, and remembers their last good
// content. What their routers, services and middlewares mean is for the traefik dialect to say.
package traefikfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
)

// Reading is the state of one fleet's files at one moment.
type Reading struct {
	Files fleet.TraefikFiles
	// Certificates are the files of those that the gateways serve, with the default first. Inline are those that a
	// document holds itself, and InlineDefault says that the first of them is the default.
	Certificates  []config.Certificate
	Inline        []fleet.Certificate
	InlineDefault bool
	Problems      []catalog.Problem
	// Err says why there is nothing to serve: the files are broken, and have never been good.
	Err error
	filewatch.Scan
}

// Memory is what earlier readings of one file or folder found. The zero value is ready, and it is for one goroutine.
type Memory struct {
	files map[string]*fileState
	// good are the documents as they last were while all could be read, and isGood says that there has been such a time.
	good   []document
	isGood bool
	// err is what is wrong with the present ones.
	err error
	// named has the last good content of the files that they name, by the value that names each.
	named map[string]fleet.File
}

// fileState is one file of the provider, and what its present content gives.
type fileState struct {
	filewatch.File
	document document
	err      error
}

// IsGood reports whether the files have ever been read whole.
func (m *Memory) IsGood() bool { return m != nil && m.isGood }

// firstPatience is how long a writer may hold up the first reading, which has no earlier content to go on with.
const firstPatience = time.Second

// Read reads a fleet's files. As in Traefik, they count only together: while one is broken or being written, none changes.
func (m *Memory) Read(g config.Gateway, now time.Time) Reading {
	r := reader{gateway: g, now: now, before: m.named, after: map[string]fleet.File{}}
	if root := g.Traefik.File; root != "" {
		r.Scan = m.refresh(root, now)
		if r.Unsettled && !m.isGood {
			time.Sleep(firstPatience)
			r.Scan = m.refresh(root, now.Add(firstPatience))
		}
		switch {
		case !m.isGood:
			r.Err = cmp.Or(m.err, fmt.Errorf("%s: %w", root, filewatch.ErrBeingWritten))
			r.report(catalog.SeverityError, r.Err, "correct the file; a server does not start without it")
		case m.err != nil:
			r.report(catalog.SeverityError, m.err, "correct the file; until then the last good content of Traefik's files stays in use")
		}
	}
	for _, doc := range m.good {
		r.Files.Documents = append(r.Files.Documents, fleet.TraefikDocument{Path: doc.path, Root: doc.root})
		for _, name := range doc.unset {
			r.report(catalog.SeverityWarning, fmt.Errorf("%s: its template reads the variable %.80q, which is not set", doc.path, name),
				"set it in the server's environment, even if only to nothing")
		}
	}
	r.readNamed()
	m.named = r.after
	return r.Reading
}

// refresh reads the documents again, and takes them as good if they all are.
func (m *Memory) refresh(root string, now time.Time) (scan filewatch.Scan) {
	paths, folders, err := list(root)
	scan.Paths = slices.Concat(paths, folders)
	if err != nil {
		m.err = err
		return scan
	}
	patience := filewatch.WriterPatience
	if !m.isGood {
		patience = firstPatience
	}
	// A file that has left its folder is asked for once more, since it may only be being replaced.
	if folders != nil {
		paths = slices.Concat(paths, lists.Filter(slices.Collect(maps.Keys(m.files)), func(path string) bool { return path != root }))
	}
	slices.SortFunc(paths, inWalkOrder)
	states := map[string]*fileState{}
	var documents []document
	var errs []error
	for _, path := range slices.Compact(paths) {
		state := cmp.Or(m.files[path], &fileState{})
		changed, unsettled := state.Refresh(path, now, patience)
		if folders != nil && !unsettled && state.Missing() {
			continue
		}
		if changed {
			state.parse(path)
		}
		states[path], scan.Unsettled = state, scan.Unsettled || unsettled
		documents, errs = append(documents, state.document), append(errs, state.err)
	}
	m.files = states
	if !scan.Unsettled {
		m.take(root, documents, cmp.Or(errs...))
	}
	return scan
}

func (f *fileState) parse(path string) {
	if f.err = f.Err; f.err == nil {
		f.document, f.err = parse(path, f.Data)
	}
}

// take makes some documents the good ones, unless they have an error.
func (m *Memory) take(root string, documents []document, err error) {
	isBlank := func(d document) bool { return d.blank }
	// That is what a full disk, a failed command or a lost mount leaves.
	if err == nil && lists.Every(documents, isBlank) && !lists.Every(m.good, isBlank) {
		err = fmt.Errorf("%s is empty; if nothing is to be left, write a comment in a file there", root)
	}
	m.err = err
	if err == nil {
		m.good, m.isGood = documents, true
	}
}

func inWalkOrder(a, b string) int {
	return slices.Compare(strings.Split(a, string(filepath.Separator)), strings.Split(b, string(filepath.Separator)))
}

// list returns a file itself, or the files and the folders at and below a folder. It passes over hidden ones, where editors
// keep their drafts and Kubernetes its older copies.
func list(root string) (files, folders []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, nil, nil //nolint:nilerr // Reading it gives the error, once it has been gone for long enough.
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(root, name)
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return fmt.Errorf("%s: %w", root, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir():
			folders = append(folders, path)
		case !hidden && isSupported(name):
			files = append(files, path)
		}
		return nil
	})
	return files, folders, err
}

func (r *reader) report(severity catalog.Severity, cause error, fix string) {
	found := catalog.Problem{Source: "config", Cause: cause.Error(), Fix: fix, Severity: severity}
	problem.AddOnce(&r.Problems, problem.With(problem.Gateway(r.gateway.Name), found))
}
