package file

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
)

const (
	// absenceGrace covers an editor that moves the old file away before it writes the new one.
	absenceGrace = 500 * time.Millisecond
	// writerPatience is how long a silent writer may keep a file from being read.
	writerPatience = 30 * time.Second
	// firstPatience is that for the first read, which has no earlier content to go on with.
	firstPatience = time.Second
)

var errBeingWritten = errors.New("the file is being written")

// scanner remembers each file's last good content.
type scanner struct {
	root     string
	folder   bool
	files    map[string]*fileState
	reported bool
	failing  bool
	// complete says that every file has been read at some time.
	complete bool
}

type fileState struct {
	data         []byte
	good         *document
	err          error
	missingSince time.Time
}

func newScanner(root string) *scanner {
	return &scanner{root: root, files: map[string]*fileState{}}
}

func (s *scanner) paths() []string { return slices.Sorted(maps.Keys(s.files)) }

// scan reads the files and reports any difference. It returns whether to look again soon.
func (s *scanner) scan(now time.Time, sink catalog.Sink) (unsettled bool) {
	if err := s.discover(); err != nil {
		s.failing = true
		sink.Fail(err)
		return false
	}
	changed, patience := s.failing, writerPatience
	if !s.reported {
		patience = firstPatience
	}
	for path, state := range s.files {
		data, err := readSettled(path, now, patience)
		missing := errors.Is(err, fs.ErrNotExist)
		if !missing {
			state.missingSince = time.Time{}
		} else if state.missingSince.IsZero() {
			state.missingSince = now
		}
		switch {
		case errors.Is(err, errBeingWritten), missing && state.good != nil && now.Sub(state.missingSince) < absenceGrace:
			unsettled = true
		case missing && s.folder:
			delete(s.files, path)
			changed = changed || state.good != nil || state.err != nil
		default:
			changed = state.take(path, data, err) || changed
		}
	}
	if s.reported && changed || !s.reported && !unsettled {
		s.reported, s.failing = true, false
		s.report(sink)
	}
	return unsettled
}

func (s *scanner) discover() error {
	info, err := os.Stat(s.root)
	if err == nil && info.IsDir() != s.folder {
		s.folder = info.IsDir()
		clear(s.files)
	}
	paths := []string{s.root}
	if s.folder {
		if paths, err = catalogFiles(s.root); err != nil {
			return err
		}
	}
	for _, path := range paths {
		if s.files[path] == nil {
			s.files[path] = &fileState{}
		}
	}
	return nil
}

func catalogFiles(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, fmt.Errorf("catalog folder: %w", err)
	}
	for _, entry := range entries {
		if !entry.IsDir() && isCatalogName(entry.Name()) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths, nil
}

// isCatalogName leaves out hidden files, which is where editors keep their locks and drafts.
func isCatalogName(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, extension)
}

// readSettled declines a file that is open for writing, as half of a YAML file is often valid.
func readSettled(path string, now time.Time, patience time.Duration) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(f)
	if err != nil {
		return nil, err
	}
	writing := openForWriting(f)
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	// A pipe has no size, and cannot be read a second time.
	resized := info.Mode().IsRegular() && info.Size() != int64(len(data))
	if (writing || resized) && now.Sub(info.ModTime()) < patience {
		return nil, errBeingWritten
	}
	return data, nil
}

func (f *fileState) take(path string, data []byte, err error) (changed bool) {
	if err != nil {
		changed = f.err == nil || f.err.Error() != err.Error()
		f.data, f.err = nil, err
		return changed
	}
	if f.data != nil && bytes.Equal(f.data, data) {
		return false
	}
	f.data = data
	doc, err := parse(path, data)
	if f.err = err; err == nil {
		f.good = doc
	}
	return true
}

func (s *scanner) report(sink catalog.Sink) {
	if only := s.files[s.root]; !s.folder && only.err != nil {
		sink.Fail(only.err)
		return
	}
	var documents []*document
	var problems []catalog.Problem
	for _, path := range s.paths() {
		state := s.files[path]
		meanwhile := "it is left out"
		if state.good != nil {
			documents = append(documents, state.good)
			meanwhile = "its last good content stays in use"
		}
		if state.err != nil {
			problems = append(problems, catalog.Problem{
				Subject: "file " + path,
				Cause:   state.err.Error(),
				Fix:     "correct the file; until then " + meanwhile,
			})
		}
	}
	// At the start, a broken file may hold services that running proxies have, and would lose.
	if len(problems) > 0 && (!s.complete || len(documents) == 0) {
		sink.Fail(s.everyError())
		return
	}
	s.complete = true
	update := combine(documents)
	update.Problems = append(problems, update.Problems...)
	sink.Update(update)
}

func (s *scanner) everyError() error {
	var all []error
	for _, path := range s.paths() {
		all = append(all, s.files[path].err)
	}
	return errors.Join(all...)
}
