package traefikfile

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

// reader makes one [Reading]. It carries into after only those named files of before that are still in use.
type reader struct {
	Reading
	gateway       config.Gateway
	now           time.Time
	before, after map[string]fleet.File
}

// below returns the values that some keys lead to. The key * stands for any, and a list for each of its items.
func below(tree *yamlfile.Tree, keys ...string) []*yamlfile.Tree {
	switch {
	case tree.Kind == yamlfile.List:
		return lists.FlatMap(tree.Children, func(item *yamlfile.Tree) []*yamlfile.Tree { return below(item, keys...) })
	case len(keys) == 0:
		return []*yamlfile.Tree{tree}
	}
	return lists.FlatMap(tree.Children, func(child *yamlfile.Tree) []*yamlfile.Tree {
		if keys[0] != "*" && !strings.EqualFold(child.Key, keys[0]) {
			return nil
		}
		return below(child, keys[1:]...)
	})
}

// valueAt returns the text under one key, or "".
func valueAt(tree *yamlfile.Tree, key string) string {
	if found := below(tree, key); len(found) > 0 {
		return strings.TrimSpace(found[0].Value)
	}
	return ""
}

// The keys that name files: those with authorities, with users, and with a client's certificate and key.
var (
	bundleKeys = []string{
		"http.serversTransports.*.rootCAs", "tcp.serversTransports.*.tls.rootCAs", "tls.options.*.clientAuth.caFiles",
		"http.middlewares.*.forwardAuth.tls.ca",
	}
	usersKeys = []string{"http.middlewares.*.basicAuth.usersFile", "http.middlewares.*.digestAuth.usersFile"}
	pairKeys  = []string{"http.serversTransports.*.certificates", "tcp.serversTransports.*.tls.certificates", "http.middlewares.*.forwardAuth.tls"}
)

// each calls a function with every value under some dotted keys, in all documents.
func (r *reader) each(keys []string, visit func(at yamlfile.Position, value *yamlfile.Tree)) {
	for _, doc := range r.Files.Documents {
		for _, key := range keys {
			for _, value := range below(doc.Root, strings.Split(key, ".")...) {
				visit(yamlfile.Position{File: doc.Path, Line: value.Line, Field: key}, value)
			}
		}
	}
}

// readNamed reads every file that the documents and the default transports name.
func (r *reader) readNamed() {
	checkBundle := func(files []fleet.File) error {
		_, err := fleet.ParseBundle(files[0], fleet.File{})
		return err
	}
	checkPair := func(files []fleet.File) error {
		_, err := fleet.ParsePair(files[0], files[1])
		return err
	}
	for _, value := range slices.Concat(r.gateway.Traefik.DefaultTransport.RootCAs, r.gateway.Traefik.DefaultTCPTransport.RootCAs) {
		r.read(r.gateway.Key("traefik"), checkBundle, value)
	}
	r.each(bundleKeys, func(at yamlfile.Position, value *yamlfile.Tree) { r.read(at, checkBundle, value.Value) })
	r.each(usersKeys, func(at yamlfile.Position, value *yamlfile.Tree) {
		r.read(at, func([]fleet.File) error { return nil }, value.Value)
	})
	r.each(pairKeys, func(at yamlfile.Position, pair *yamlfile.Tree) {
		r.read(at, checkPair, cmp.Or(valueAt(pair, "certFile"), valueAt(pair, "cert")), cmp.Or(valueAt(pair, "keyFile"), valueAt(pair, "key")))
	})
	r.each([]string{"tls.stores.default.defaultCertificate"}, r.addCertificate)
	r.InlineDefault = len(r.Inline) > 0
	r.each([]string{"tls.certificates"}, r.addCertificate)
}

// isInline reports whether a value is a file's content, which Traefik takes in place of its path. PEM in base64, as
// Kubernetes has it, counts too: it is of no use, but must not be quoted as a path.
func isInline(value string) bool {
	return strings.Contains(value, "-----BEGIN") || strings.HasPrefix(value, "LS0tLS1CRUdJTi") || strings.Contains(value, "\n")
}

// pathOf returns the path of a named file. That of inline content is only for messages, and must not show it.
func (r *reader) pathOf(at yamlfile.Position, value string) string {
	switch folder := r.gateway.Traefik.WorkingDir; {
	case isInline(value):
		return fmt.Sprintf("%s:%d", at.File, at.Line)
	case filepath.IsAbs(value):
		return value
	case folder == "":
		return filepath.Join(filepath.Dir(r.gateway.File), value)
	default:
		return filepath.Join(folder, value)
	}
}

func (r *reader) readFile(at yamlfile.Position, value string) (file fleet.File, err error) {
	file = fleet.File{Path: r.pathOf(at, value), Content: value}
	if !isInline(value) {
		r.Paths = append(r.Paths, file.Path)
		file.Content, err = secretfile.ReadSettled(file.Path, filesize.Certificate, r.now)
	}
	return file, err
}

// read takes in some files that are good only together. If they cannot be read or fail the check, they keep their last good content.
func (r *reader) read(at yamlfile.Position, check func([]fleet.File) error, values ...string) {
	values = lists.Map(values, strings.TrimSpace)
	if slices.Contains(values, "") {
		return
	}
	var files []fleet.File
	var err error
	for _, value := range values {
		file, readErr := r.readFile(at, value)
		files, err = append(files, file), cmp.Or(err, readErr)
	}
	earlier := lists.Map(values, func(value string) fleet.File { return r.before[value] })
	if err == nil && !slices.Equal(files, earlier) {
		err = check(files)
	}
	switch hasEarlier := !slices.Contains(earlier, fleet.File{}); {
	case errors.Is(err, filewatch.ErrBeingWritten) && hasEarlier:
		files, r.Unsettled = earlier, true
	case err != nil && hasEarlier:
		files = earlier
		r.report(catalog.SeverityWarning, at.Errorf("%w", err), "correct the file; until then its last good content stays in use")
	case err != nil:
		r.report(catalog.SeverityError, at.Errorf("%w", err), "correct the file, or set traefik.working_dir if its path is relative")
		return
	}
	for i, value := range values {
		r.after[value] = files[i]
	}
	r.Files.Named = r.after
}

// addCertificate adds one that the gateways serve.
func (r *reader) addCertificate(at yamlfile.Position, pair *yamlfile.Tree) {
	chain, key := valueAt(pair, "certFile"), valueAt(pair, "keyFile")
	if chain == "" || key == "" {
		r.report(catalog.SeverityError, at.Errorf("it needs a certFile and a keyFile"), "add them; until then it is not served")
		return
	}
	if !isInline(chain) && !isInline(key) {
		r.Certificates = append(r.Certificates, config.Certificate{CertFile: r.pathOf(at, chain), KeyFile: r.pathOf(at, key)})
		return
	}
	chainFile, chainErr := r.readFile(at, chain)
	keyFile, keyErr := r.readFile(at, key)
	certificate, err := fleet.ParsePair(chainFile, keyFile)
	if err = cmp.Or(chainErr, keyErr, err); err != nil {
		r.report(catalog.SeverityError, at.Errorf("%w", err), "correct it; until then it is not served")
		return
	}
	// A name that followed the line would change, and drain the listener, at any edit above it.
	certificate.Name = fmt.Sprintf("%s#%d", at.File, len(r.Inline)+1)
	r.Inline = append(r.Inline, certificate)
}
