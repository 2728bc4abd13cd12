// Package authfiles reads the files of users and of keys for tokens that the operator has named for gateway fleets.
//
// It keeps no last good content: a file that is removed or emptied shuts its users out. No message quotes a file.
package authfiles

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// Reading is the state of all files at one moment.
type Reading struct {
	// Fleets has each fleet's files by their paths, in the order of the fleets.
	Fleets   []map[string]routing.AuthFile
	Problems []catalog.Problem
	filewatch.Scan
}

// Memory is what earlier readings found. The zero value is ready, and it is for one goroutine.
type Memory struct {
	files map[fileKey]*fileState
}

// fileKey is a file, and what it is read as.
type fileKey struct {
	path     string
	isKeySet bool
}

// fileState is what is known of one file.
type fileState struct {
	watched filewatch.File
	content routing.AuthFile
	// skipped says which of its lines or keys cannot be used, if some others can.
	skipped error
	// looksLikeUsers says that it starts as a file of users does, whether or not any of them can be used.
	looksLikeUsers bool
	// other is set for a file that a pattern matches and that is of another kind. It is read again only once it has changed.
	other fs.FileInfo
}

// reader makes one [Reading]. It carries into after only those states of before that are still in use.
type reader struct {
	Reading
	before, after map[fileKey]*fileState
	now           time.Time
}

// Read reads the files that the fleets' own steps name, and those that their patterns match. It forgets all others.
func (m *Memory) Read(fleets []*fleet.Fleet, now time.Time) Reading {
	r := reader{before: m.files, after: map[fileKey]*fileState{}, now: now}
	for _, f := range fleets {
		files := map[string]routing.AuthFile{}
		for _, pattern := range f.UsersFiles {
			if strings.ContainsAny(pattern, `*?[\`) {
				r.addMatching(files, f.AuthFiles.Path(pattern))
			} else {
				r.add(files, fileKey{path: f.AuthFiles.Path(pattern)})
			}
		}
		for _, key := range namedBy(f) {
			r.add(files, key)
		}
		r.Fleets = append(r.Fleets, files)
	}
	m.files = r.after
	return r.Reading
}

// namedBy lists the files that the operator's routes and middlewares name.
func namedBy(f *fleet.Fleet) (keys []fileKey) {
	var steps []routing.Step
	for _, route := range f.Routes {
		steps = append(steps, route.Steps...)
	}
	for _, middleware := range f.Middlewares {
		steps = append(steps, middleware.Steps...)
	}
	for _, step := range steps {
		if auth, isBasic := step.(routing.BasicAuth); isBasic && auth.UsersFile != "" {
			keys = append(keys, fileKey{path: f.AuthFiles.Path(auth.UsersFile)})
		}
		if jwt, isJWT := step.(routing.JWT); isJWT && jwt.Keys.File != "" {
			keys = append(keys, fileKey{f.AuthFiles.Path(jwt.Keys.File), true})
		}
	}
	return keys
}

// addMatching adds the files of users that a pattern matches, and those that cannot be read. It passes over the rest.
func (r *reader) addMatching(files map[string]routing.AuthFile, pattern string) {
	paths, _ := filepath.Glob(pattern) // The configuration has checked its form.
	// A file that is being replaced is gone for a moment.
	for key, state := range r.before {
		if matches, _ := filepath.Match(pattern, key.path); matches && state.looksLikeUsers {
			paths = append(paths, key.path)
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		key := fileKey{path: path}
		state := r.stateOf(key)
		info, err := os.Stat(path)
		// The kernel's files have no size, and reading one may block.
		isOther := err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > int64(filesize.Users) ||
			state.other != nil && state.other.Size() == info.Size() && state.other.ModTime().Equal(info.ModTime())
		if isOther && !state.looksLikeUsers {
			continue
		}
		unsettled := r.refresh(key, state)
		switch {
		case state.looksLikeUsers:
			r.use(files, key, state, unsettled)
		case state.watched.Err != nil:
			files[path] = state.content
		case !unsettled:
			state.other, state.watched = info, filewatch.File{}
		}
	}
}

// add adds a file that is named by its path, whatever is in it.
func (r *reader) add(files map[string]routing.AuthFile, key fileKey) {
	state := r.stateOf(key)
	unsettled := r.refresh(key, state)
	r.use(files, key, state, unsettled)
}

// use adds a file to a fleet's, and has it followed.
func (r *reader) use(files map[string]routing.AuthFile, key fileKey, state *fileState, unsettled bool) {
	files[key.path] = state.content
	r.Paths, r.Unsettled = append(r.Paths, key.path), r.Unsettled || unsettled
	if state.skipped != nil {
		problem.AddOnce(&r.Problems, catalog.Problem{
			Subject: "file " + key.path, Source: "config", Severity: catalog.SeverityWarning,
			Cause: state.skipped.Error(), Fix: "correct or remove it; the rest of the file is in use",
		})
	}
}

// stateOf returns a file's state, and keeps it for the next reading.
func (r *reader) stateOf(key fileKey) *fileState {
	r.after[key] = cmp.Or(r.after[key], r.before[key], &fileState{content: routing.AuthFile{Fault: key.path + " is being written"}})
	return r.after[key]
}

// refresh reads a file again, unless a save seems to be under way.
func (r *reader) refresh(key fileKey, state *fileState) (unsettled bool) {
	text, err := secretfile.ReadSettled(key.path, filesize.Users, r.now)
	changed, unsettled := state.watched.Update([]byte(text), err, r.now)
	if !changed {
		return unsettled
	}
	text = lineEndings.Replace(text)
	parse := parseUsers
	if key.isKeySet {
		parse = parseKeySet
	}
	state.content, state.skipped = parse(text)
	state.looksLikeUsers = startOfUsers.MatchString(text)
	switch {
	case err != nil:
		state.content, state.skipped = routing.AuthFile{Fault: err.Error()}, nil
	case len(state.content.Users) == 0 && state.content.KeySet == "":
		state.content.Fault, state.skipped = fmt.Sprintf("%s: %v", key.path, state.skipped), nil
	}
	return false
}
