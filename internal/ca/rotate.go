package ca

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/atomicfile"
)

const (
	rootYears  = 10
	publicMode = 0o644
	keyMode    = 0o600
)

// Init makes a root that also signs. It overwrites nothing. Without a domain it makes one up.
func (f Folder) Init(now time.Time) (*Authority, error) {
	domain := cmp.Or(f.Domain, strings.ToLower(rand.Text()[:12])+".muster")
	if err := CheckDomain(domain); err != nil {
		return nil, err
	}
	if name := f.firstPresent(signerKeyFile, signerFile, rootsFile, nextKeyFile, nextFile); name != "" {
		return nil, fmt.Errorf("%s exists, and a CA is never overwritten; muster ca add begins a rotation", f.file(name))
	}
	if err := os.MkdirAll(f.Path, 0o755); err != nil { //nolint:gosec // Commands that inspect read the certificates.
		return nil, err
	}
	root, err := f.createRoot(signerFile, signerKeyFile, domain, now)
	if err != nil {
		return nil, err
	}
	if err := create(f.file(rootsFile), encode(root), publicMode); err != nil {
		return nil, err
	}
	return f.Open(now)
}

// Add makes the next root, and has it trusted beside the others. It signs nothing yet.
func (f Folder) Add(now time.Time) error {
	// An expired signer is a reason to rotate, so only its domain is asked for.
	signers, err := readCertificates(f.file(signerFile), now)
	if err != nil {
		return err
	}
	roots, err := readCertificates(f.file(rootsFile), now)
	if err != nil {
		return err
	}
	domain, err := f.domainOf(append(signers, roots...))
	if err != nil {
		return fmt.Errorf("%s: %w", f.file(signerFile), err)
	}
	if name := f.firstPresent(nextKeyFile, nextFile); name != "" {
		return fmt.Errorf("%s exists: go on with muster ca switch, or remove %s and %s to begin again", f.file(name), nextFile, nextKeyFile)
	}
	root, err := f.createRoot(nextFile, nextKeyFile, domain, now)
	if err != nil {
		return err
	}
	return replace(f.file(rootsFile), encode(append(roots, root)...))
}

// Switch makes the next signer the one in use. If it is interrupted, it can be repeated.
func (f Folder) Switch(now time.Time) error {
	if f.firstPresent(nextFile) == "" {
		return fmt.Errorf("there is no %s: muster ca add makes it", f.file(nextFile))
	}
	key := cmp.Or(f.firstPresent(nextKeyFile), signerKeyFile)
	if _, err := f.open(nextFile, key, now); err != nil {
		return err
	}
	// Retire takes this for the time of the switch.
	if err := os.Chtimes(f.file(nextFile), now, now); err != nil {
		return err
	}
	if err := os.Rename(f.file(key), f.file(signerKeyFile)); err != nil {
		return err
	}
	return os.Rename(f.file(nextFile), f.file(signerFile))
}

// Retire drops every root but the signer's, and counts them. It refuses until wait has passed since
// the signer changed: leaves of the old one may still be in use.
func (f Folder) Retire(now time.Time, wait time.Duration) (int, error) {
	if f.firstPresent(nextFile) != "" {
		return 0, fmt.Errorf("%s does not sign yet: muster ca switch comes first", f.file(nextFile))
	}
	a, err := f.Inspect(now)
	if err != nil || len(a.roots) == 1 {
		return 0, err
	}
	if err := f.checkXDSSigner(a); err != nil {
		return 0, err
	}
	info, err := os.Stat(f.file(signerFile))
	if err != nil {
		return 0, err
	}
	if safe := info.ModTime().Add(wait); wait > 0 && now.Before(safe) {
		return 0, fmt.Errorf("leaves of the old signer may be in use until %s: wait, or pass --now", formatTime(safe))
	}
	return len(a.roots) - 1, replace(f.file(rootsFile), a.Trust.Active)
}

// createRoot makes a root, and writes it and its key into new files with these names.
func (f Folder) createRoot(name, keyName, domain string, now time.Time) (*x509.Certificate, error) {
	root, key, err := certify(&x509.Certificate{
		// Verifiers look an issuer up by its name, so no two roots share one.
		Subject:               pkix.Name{CommonName: "Muster CA " + rand.Text()[:8]},
		URIs:                  []*url.URL{{Scheme: "spiffe", Host: domain}},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.AddDate(rootYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil, nil)
	if err != nil {
		return nil, err
	}
	if err := create(f.file(keyName), key, keyMode); err != nil {
		return nil, err
	}
	return root, create(f.file(name), encode(root), publicMode)
}

// firstPresent returns the first of the names that the folder has, or "".
func (f Folder) firstPresent(names ...string) string {
	for _, name := range names {
		if _, err := os.Lstat(f.file(name)); !errors.Is(err, fs.ErrNotExist) {
			return name
		}
	}
	return ""
}

// create writes a new file, and fails if there is one.
func create(path, content string, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return cmp.Or(err, file.Sync(), file.Close())
}

// replace puts a public file in place in one step.
func replace(path, content string) error {
	if err := atomicfile.Write(path, strings.NewReader(content), publicMode); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
