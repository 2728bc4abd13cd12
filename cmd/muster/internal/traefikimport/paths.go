package traefikimport

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
)

// secretsFolder is the folder beside the output for what Traefik's configuration had inline.
const secretsFolder = "muster-secrets"

// paths rewrites Traefik's paths, which start at its working directory, for a file whose paths start at its own folder.
type paths struct {
	// These are absolute. outputDir is "" for a result that is printed.
	input, workingDir, outputDir string
	// output is the path that the operator gave.
	output string
	files  []File
	notes  *Report
}

func newPaths(o Options, file *static.File, notes *Report) (*paths, error) {
	here, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	p := &paths{input: startAt(here, o.File), workingDir: here, output: o.Output, notes: notes}
	if o.Output != "" {
		p.outputDir = filepath.Dir(startAt(here, o.Output))
	}
	// Traefik's working directory is not in its configuration. It is this one, unless the files that Traefik names are
	// found only from the configuration's folder, or from the one above, as is local/dynamic.yml of a Nomad task.
	candidates, relative := []string{here, filepath.Dir(p.input), filepath.Dir(filepath.Dir(p.input))}, relativePaths(file)
	most := 0
	for _, folder := range candidates {
		found := len(slices.DeleteFunc(slices.Clone(relative), func(path string) bool { return isMissing(startAt(folder, path)) }))
		if found > most {
			p.workingDir, most = folder, found
		}
	}
	return p, nil
}

// relativePaths lists the relative ones among the paths that Traefik reads.
func relativePaths(file *static.File) []string {
	all := slices.Concat(file.ServersTransport.RootCAs, file.TCPServersTransport.TLS.RootCAs)
	if provider := file.Providers.File; provider != nil {
		all = append(all, provider.Directory, provider.Filename)
	}
	for _, resolver := range file.CertificatesResolvers {
		if resolver.ACME != nil {
			all = append(append(all, resolver.ACME.Storage), resolver.ACME.CACertificates...)
		}
	}
	for _, tls := range file.Providers.ClientTLS() {
		all = append(all, tls.CA, tls.Cert, tls.Key)
	}
	return slices.DeleteFunc(all, func(path string) bool { return path == "" || filepath.IsAbs(path) || isInline(path) })
}

func startAt(folder, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(folder, path)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// isInline reports whether a value that may be a path or PEM is the latter.
func isInline(value string) bool { return strings.Contains(value, "-----BEGIN") }

// written returns an absolute path as the document has it: relative if it lies in the output's folder, so that the two can
// move together.
func (p *paths) written(path string) string {
	if relative, err := filepath.Rel(p.outputDir, path); p.outputDir != "" && err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return path
}

// path returns the document's form of one of Traefik's paths, and notes it if nothing is there.
func (p *paths) path(option, path string) string {
	if path == "" {
		return ""
	}
	p.checkExists(option, path)
	if filepath.IsAbs(path) {
		return path
	}
	return p.written(startAt(p.workingDir, path))
}

func (p *paths) checkExists(option, path string) {
	if absolute := startAt(p.workingDir, path); isMissing(absolute) {
		p.notes.add(ToDo, option, absolute+" does not exist here. Put it there, or correct the path in the result.")
	}
}

// pathOrPEM is path for a value that may be the content itself, which then goes into a file of the given name.
func (p *paths) pathOrPEM(option, value, name string) string {
	if isInline(value) {
		return p.keep(option, name, value)
	}
	return p.path(option, value)
}

// keep returns the path of a new file with some content. With no output there can be none, and the path is one to fill.
func (p *paths) keep(option, name, content string) string {
	path := filepath.Join(secretsFolder, name)
	if p.outputDir == "" {
		p.notes.add(ToDo, option, "Its value is not printed. Put it into "+path+" beside the result, or import again with -o, which does that.")
	} else {
		p.files = append(p.files, File{Path: filepath.Join(filepath.Dir(p.output), path), Content: []byte(content)})
	}
	return path
}

// secret returns the path of a file with a token or a password. It returns "" if there is none, or if Muster is to get it
// from a variable, which it does where the secret cannot be written.
func (p *paths) secret(option, name string, value static.Secret, variable string) string {
	switch {
	case value == "":
		return ""
	case variable != "" && (value.IsReference() || p.outputDir == ""):
		p.notes.add(ToDo, option, "Its value is not in the result. Give it to muster serve as the variable "+variable+".")
		return ""
	case value.IsReference():
		path := filepath.Join(secretsFolder, name)
		p.notes.add(ToDo, option, "It refers to a secret that is kept elsewhere. Put that into "+path+" beside the result.")
		return path
	}
	return p.keep(option, name, string(value))
}
