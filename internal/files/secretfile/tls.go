package secretfile

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/files/filesize"
)

// LoadClientTLS puts a CA and a client certificate into config, from PEM files. An empty path leaves
// that part of config as it is.
func LoadClientTLS(config *tls.Config, caFile, certFile, keyFile string) error {
	if caFile != "" {
		roots, err := read(caFile, filesize.Certificate)
		if err != nil {
			return fmt.Errorf("CA file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(roots)) {
			return fmt.Errorf("CA file %s holds no PEM certificate", caFile)
		}
	}
	if certFile == "" && keyFile == "" {
		return nil
	}
	if certFile == "" || keyFile == "" {
		return errors.New("a client certificate needs both its file and its key's")
	}
	chain, chainErr := read(certFile, filesize.Certificate)
	key, keyErr := read(keyFile, filesize.Certificate)
	pair, pairErr := tls.X509KeyPair([]byte(chain), []byte(key))
	if err := cmp.Or(chainErr, keyErr, pairErr); err != nil {
		return fmt.Errorf("client certificate: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return nil
}
