package file

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/filewatch"
)

// firstPatience is how long a writer may hold up the first read, which has no earlier content to go on with.
const firstPatience = time.Second

// scanner reads the file or the folder at root, and remembers each file's last good content.
type scanner struct {
	root   string
	folder bool
	files  map[string]*fileState
	// reported says that the sink has had a report, and failing that the last was that the folder cannot be listed.
	reported, failing bool
	// complete says that every file has been read at some time.
	complete bool
}

// fileState is one catalog file.
type fileState struct {
	filewatch.File
	// good is the last content that could be parsed, and err is what is wrong with the present one.
	good *document
	err  error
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
	changed, patience := s.failing, filewatch.WriterPatience
	if !s.reported {
		patience = firstPatience
	}
	for path, state := range s.files {
		differs, saving := state.Refresh(path, now, patience)
		switch {
		case s.folder && state.Missing() && (!saving || state.good == nil):
			delete(s.files, path)
			changed = changed || state.good != nil || state.err != nil
		case saving:
			unsettled = true
		case differs:
			state.parse(path)
			changed = true
		}
	}
	if s.reported && changed || !s.reported && !unsettled {
		s.reported, s.failing = true, false
		s.report(sink)
	}
	return unsettled
}

// discover adds the files that are new. It starts afresh if root has changed between a file and a folder.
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

// catalogFiles lists the files of a folder that are read. Hidden ones are not, since editors keep their locks and
// drafts there.
func catalogFiles(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, fmt.Errorf("catalog folder: %w", err)
	}
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			paths = append(paths, filepath.Join(folder, entry.Name()))
		}
	}
	return paths, nil
}

// parse takes in what the file now holds.
func (f *fileState) parse(path string) {
	f.err = f.Err
	if f.err == nil {
		doc, err := parse(path, f.Data)
		f.good, f.err = cmp.Or(doc, f.good), err
	}
}

// report sends the sink the whole catalog, or why there is none.
func (s *scanner) report(sink catalog.Sink) {
	if only := s.files[s.root]; !s.folder && only.err != nil {
		sink.Fail(only.err)
		return
	}
	var documents []*document
	var problems []catalog.Problem
	var errs []error
	for _, path := range s.paths() {
		state := s.files[path]
		meanwhile := "it is left out"
		if state.good != nil {
			documents = append(documents, state.good)
			meanwhile = "its last good content stays in use"
		}
		if state.err != nil {
			errs = append(errs, state.err)
			problems = append(problems, catalog.Problem{
				Subject: "file " + path,
				Cause:   state.err.Error(),
				Fix:     "correct the file; until then " + meanwhile,
			})
		}
	}
	// At the start, a broken file may hold services that running proxies have, and would lose.
	if len(problems) > 0 && (!s.complete || len(documents) == 0) {
		sink.Fail(errors.Join(errs...))
		return
	}
	s.complete = true
	update := combine(documents)
	update.Problems = append(problems, update.Problems...)
	sink.Update(update)
}
