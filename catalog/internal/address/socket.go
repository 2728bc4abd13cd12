package address

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
)

// maxSocketPath is what fits in Linux's address of a Unix socket.
const maxSocketPath = 107

// reservedSocket matches the sockets that control a proxy, its host or its agents: those that muster run and muster bootstrap
// make, those of container engines, and those that Nomad gives a task. It also matches the system's own folders, and those that are
// other ways to any file.
var reservedSocket = regexp.MustCompile(strings.Join([]string{
	`(^|/)muster-envoy-[^/]*$`, `(^|/)muster[^/]*/(admin|xds|auth)\.sock$`,
	`(^|/)(docker|podman|containerd|crio)\.sock(\.ttrpc)?$`,
	`(^|/)(secrets/api|consul_http|consul_grpc)\.sock$`,
	`^/?(proc|sys|dev/fd)/`, `^/(etc|boot|s?bin|lib\d*|usr/(s?bin|lib\d*))/`,
	`^(/var)?/run/(systemd|dbus|udev|docker|containerd|podman|crio|snapd[^/]*|user/\d+/(bus|systemd))(/|$)`,
}, "|"))

// socketName matches the last part of a path that says it is a socket: db.sock, socket_db, or PostgreSQL's .s.PGSQL.5432.
var socketName = regexp.MustCompile(`(?i)\.(sock|socket|uds)$|^([^.]*[_-])?sock(et)?([_-][^.]*|\d*)$|^\.s\.PGSQL\.\d+$`)

// IsSocketName reports whether a path is named as a socket is, and so is not that of some data. Envoy deletes whatever is at the
// path on which it is to listen.
func IsSocketName(name string) bool { return socketName.MatchString(path.Base(name)) }

// CheckSocket returns why a registration may not have its sidecar dial or listen on a Unix socket, if that is so.
func (Policy) CheckSocket(name string) error {
	switch clean := path.Clean(name); {
	case len(name) > maxSocketPath:
		return fmt.Errorf("a socket's path may have %d bytes", maxSocketPath)
	case strings.HasPrefix(name, "@") || strings.Contains("/"+name+"/", "/../") || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("a socket's path may not start with @, or have .. or a control character in it")
	case reservedSocket.MatchString(clean):
		return fmt.Errorf("%s is a path of Muster, a container engine, an agent or the system", name)
	}
	return nil
}
