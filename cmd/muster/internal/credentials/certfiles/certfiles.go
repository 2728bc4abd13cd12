// Package certfiles reads the certificates and the CAs of gateway fleets and of egress, and remembers the last
// good content of each.
package certfiles

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/model/fleet"
)

// systemBundles are the places where systems keep their trusted roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// Reading is the state of all files at one moment.
type Reading struct {
	// Fleets are in the order of the gateways.
	Fleets   []fleet.Secrets
	Problems []catalog.Problem
	filewatch.Scan
}

// Memory is what earlier readings found. The zero value is ready, and it is for one goroutine.
type Memory struct {
	files map[fileKey]*fileState
	// listed has the chains of each folder, and since when each has been missing, if it is.
	listed map[string]map[string]time.Time
}

// fileKey identifies a pair or a bundle. It leaves out the key's path, so that a pair whose key file goes is still the
// same pair.
type fileKey struct {
	path string
	isCA bool
}

// fileState is what is known of one pair or bundle.
type fileState struct {
	// chain and key are as they were last read, and err is what was wrong with them.
	chain, key fleet.File
	err        error
	// latest is the last content that could be parsed. good is the same, unless latest is not valid
	// now and an earlier content is.
	latest, good fleet.Certificate
}

// reader makes one [Reading]. It carries into after only those states of before that are still in use.
type reader struct {
	Reading
	before, after Memory
	now           time.Time
}

func (m *Memory) newReader(now time.Time) *reader {
	return &reader{before: *m, after: Memory{map[fileKey]*fileState{}, map[string]map[string]time.Time{}}, now: now}
}

// Read reads every file that the gateways name, and forgets all others.
func (m *Memory) Read(gateways []config.Gateway, now time.Time) Reading {
	r := m.newReader(now)
	for _, g := range gateways {
		r.Fleets = append(r.Fleets, fleet.Secrets{
			Certificates: r.certificates(g.Certificates), UpstreamCA: r.upstreamCA(g.UpstreamCAFile), ClientCAs: r.clientCAs(g.TLSOptions),
		})
	}
	*m = r.after
	return r.Reading
}

func (r *reader) report(severity catalog.Severity, subject string, cause error, fix string) {
	r.Problems = append(r.Problems, catalog.Problem{Subject: subject, Source: "config", Cause: cause.Error(), Fix: fix, Severity: severity})
}

// certificates reads all of a fleet's, with the default first and the rest by name.
func (r *reader) certificates(sources []config.Certificate) (all []fleet.Certificate) {
	add := func(found fleet.Certificate) {
		if found.Name != "" && !slices.ContainsFunc(all, func(other fleet.Certificate) bool { return other.Name == found.Name }) {
			all = append(all, found)
		}
	}
	for _, source := range sources {
		if source.Folder == "" {
			add(r.certificate(pair{source.CertFile, cmp.Or(source.KeyFile, source.CertFile)}, false))
			continue
		}
		for _, found := range r.folder(source.Folder) {
			add(found)
		}
	}
	all = r.preferValid(all)
	if len(all) > 1 {
		slices.SortFunc(all[1:], byName)
	}
	return all
}

func byName(a, b fleet.Certificate) int { return cmp.Compare(a.Name, b.Name) }

// folder reads the pairs in a folder. One that has only just gone, or whose folder cannot be read, keeps its last good
// content.
func (r *reader) folder(folder string) (all []fleet.Certificate) {
	r.Paths = append(r.Paths, folder)
	pairs, misnamed, err := list(folder)
	for _, found := range misnamed {
		r.report(catalog.SeverityError, "certificate "+found.chain, errors.New("a file with this ending is not read"),
			"store it as PEM, in a .crt file; until then it is not served")
	}
	if err == nil && len(pairs) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		severity := catalog.SeverityError
		if len(r.before.listed[folder]) > 0 {
			severity = catalog.SeverityWarning
		}
		r.report(severity, "certificates in "+folder, err,
			"put NAME.crt and NAME.key there, or correct the path; any that were read before stay in use")
	}
	listed := map[string]time.Time{}
	for _, found := range pairs {
		listed[found.chain] = time.Time{}
		all = append(all, r.certificate(found, true))
	}
	for _, path := range slices.Sorted(maps.Keys(r.before.listed[folder])) {
		if _, still := listed[path]; still {
			continue
		}
		// A file that is being replaced is gone for a moment, and a mount that fails takes all with it.
		missed := cmp.Or(r.before.listed[folder][path], r.now)
		if recent := r.now.Sub(missed) < filewatch.AbsenceGrace; recent || err != nil {
			listed[path], r.Unsettled = missed, r.Unsettled || recent
			all = append(all, r.stateOf(fileKey{path: path}).good)
		}
	}
	r.after.listed[folder] = listed
	slices.SortFunc(all, byName)
	return all
}

// certificate returns a pair's last good content, and reports what is wrong now. Within a folder, a file that is no
// server's certificate is passed over.
func (r *reader) certificate(files pair, inFolder bool) fleet.Certificate {
	good, err := r.read(fileKey{path: files.chain}, files, fleet.ParsePair)
	if err != nil && (!inFolder || good.Name != "" || !errors.Is(err, fleet.ErrNotForServing)) {
		severity, fix := catalog.SeverityError, "correct the files; until then it is not served"
		if good.Name != "" {
			severity, fix = catalog.SeverityWarning, "correct the files; until then their last good content is served"
		}
		r.report(severity, "certificate "+files.chain, err, fix)
	}
	return good
}

// upstreamCA returns the last good content of the configured bundle, or else of the system's.
func (r *reader) upstreamCA(configured string) fleet.File {
	path := cmp.Or(configured, os.Getenv("SSL_CERT_FILE"))
	if path == "" {
		found := slices.IndexFunc(systemBundles, exists)
		if found < 0 {
			return fleet.File{}
		}
		path = systemBundles[found]
	}
	good, err := r.read(fileKey{path, true}, pair{path, path}, fleet.ParseBundle)
	// The system's bundle is no concern of a fleet that never uses it. Routes that do are reported.
	if err != nil && configured != "" {
		r.report(catalog.SeverityError, "upstream CA "+path, err, "correct the file; its last good content, if any, stays in use")
	}
	return good.Chain
}

// clientCAs joins the last good content of the CA files of each set of TLS options that has any.
func (r *reader) clientCAs(all []config.TLSOptions) (byName map[string]fleet.File) {
	for _, options := range all {
		for _, path := range options.ClientCAFiles {
			good, err := r.read(fileKey{path, true}, pair{path, path}, fleet.ParseBundle)
			if err != nil {
				r.report(catalog.SeverityError, "client CA "+path, err, "correct the file; its last good content, if any, stays in use")
			}
			if byName == nil {
				byName = map[string]fleet.File{}
			}
			joined := fleet.File{Content: byName[options.Name].Content + good.Chain.Content}
			if len(options.ClientCAFiles) == 1 {
				joined.Path = path
			}
			byName[options.Name] = joined
		}
	}
	return byName
}

// stateOf returns a file's state, and keeps it for the next reading.
func (r *reader) stateOf(at fileKey) *fileState {
	r.after.files[at] = cmp.Or(r.after.files[at], r.before.files[at], &fileState{})
	return r.after.files[at]
}

// read returns the last good content, and what is wrong with the present one.
func (r *reader) read(at fileKey, files pair, parse func(chain, key fleet.File) (fleet.Certificate, error)) (fleet.Certificate, error) {
	r.Paths = append(r.Paths, files.chain, files.key)
	known := r.stateOf(at)
	chain, err := readFile(files.chain, r.now)
	key := chain
	if err == nil && files.key != files.chain {
		key, err = readFile(files.key, r.now)
	}
	if errors.Is(err, filewatch.ErrBeingWritten) {
		r.Unsettled = true
		if known.good.Chain.Path != "" {
			err = known.err
		}
		return known.good, err
	}
	if err != nil {
		return known.good, err
	}
	if chain != known.chain || key != known.key {
		known.chain, known.key = chain, key
		parsed, err := parse(chain, key)
		known.err = err
		if err == nil {
			known.latest = parsed
		}
	}
	if known.err == nil && r.usable(known.good) {
		if err := CheckPeriod(known.latest.NotBefore, known.latest.NotAfter, r.now); err != nil {
			return known.good, err
		}
	}
	known.good = known.latest
	return known.good, known.err
}

func readFile(path string, now time.Time) (fleet.File, error) {
	text, err := secretfile.ReadSettled(path, filesize.Certificate, now)
	return fleet.File{Path: path, Content: text}, err
}
