package docker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/files/secretfile"
)

var errAddress = errors.New("want unix://PATH, or tcp://, http:// or https:// and [USER:PASSWORD@]HOST[:PORT]")

// parseAddress reads an engine's address. It returns the engine's host too, which is empty for a Unix socket.
func parseAddress(text string, wantsTLS bool) (server *remote.Servers, host string, err error) {
	if strings.HasPrefix(text, "/") {
		text = "unix://" + text
	} else if !strings.Contains(text, "://") {
		text = "tcp://" + text
	}
	if !strings.HasPrefix(text, "unix://") {
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" {
			return nil, "", errAddress
		}
		if u.Scheme == "tcp" {
			scheme, port := "http", "2375"
			if wantsTLS {
				scheme, port = "https", "2376"
			}
			u.Scheme, u.Host = scheme, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
		}
		text, host = u.String(), u.Hostname()
	}
	server, err = remote.NewServers([]string{text}, "http")
	if err != nil || strings.Trim(strings.TrimPrefix(text, "unix://"), "/") == "" {
		return nil, "", errAddress
	}
	return server, host, nil
}

func (o Options) namesTLSFiles() bool { return o.CAFile+o.CertFile+o.KeyFile != "" }

func (o Options) wantsTLS() bool {
	return o.namesTLSFiles() || os.Getenv("DOCKER_TLS_VERIFY")+os.Getenv("DOCKER_TLS")+os.Getenv("DOCKER_CERT_PATH") != ""
}

// loadTLS reads the files that the options name, or else those that Docker's own client would. Unlike that client, it
// always has the engine's certificate verified.
func (o Options) loadTLS(config *tls.Config) error {
	if o.namesTLSFiles() || !o.wantsTLS() {
		return secretfile.LoadClientTLS(config, o.CAFile, o.CertFile, o.KeyFile)
	}
	if folder := os.Getenv("DOCKER_CERT_PATH"); folder != "" {
		if _, err := os.Stat(folder); err != nil {
			return fmt.Errorf("DOCKER_CERT_PATH: %w", err)
		}
	}
	home, _ := os.UserHomeDir() // Without one, no default file is found.
	folder := cmp.Or(os.Getenv("DOCKER_CERT_PATH"), os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
	ifPresent := func(name string) string {
		path := filepath.Join(folder, name)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			return ""
		}
		return path
	}
	return secretfile.LoadClientTLS(config, ifPresent("ca.pem"), ifPresent("cert.pem"), ifPresent("key.pem"))
}
