package remote

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"strings"
)

// Addresses lists the servers for a catalog.Location.
func (s *Servers) Addresses() (addresses []string) {
	for _, each := range s.all {
		if each.socket == "" {
			addresses = append(addresses, AddressOf(each.url))
			continue
		}
		path, _ := filepath.Abs(each.socket) // Without a working directory, it stays as it was given.
		addresses = append(addresses, "unix://"+cmp.Or(path, each.socket))
	}
	return addresses
}

// AddressOf returns HOST:PORT and any path, which are the same however a server's URL is spelt.
// It leaves out the credentials.
func AddressOf(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)) + u.Path
}
