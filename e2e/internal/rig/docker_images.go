package rig

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// No image can be pulled in the tests' namespace, so each is imported from files of this machine.

// AppImage is the image of the application in the folder app. It also has a shell, and exposes no port.
func (d *Docker) AppImage(tb testing.TB) string {
	tb.Helper()
	return d.importOnce(tb, "muster-test/app:1", func(i *image) {
		i.addShell()
		i.addFile("/app", d.buildApp(tb))
		i.instructions = []string{`ENTRYPOINT ["/app"]`}
	})
}

// PauseImage only waits for a signal, as the container does that holds an allocation's network.
func (d *Docker) PauseImage(tb testing.TB) string {
	tb.Helper()
	return d.importOnce(tb, "muster-test/pause:1", func(i *image) {
		i.addShell()
		i.instructions = []string{`ENTRYPOINT ["/bin/sh", "-c", "trap exit TERM INT; sleep 86400 & wait"]`}
	})
}

// BusyboxImage gives a name to a stand-in for busybox's image, which has the real program, and returns that name.
func (d *Docker) BusyboxImage(tb testing.TB, name string) string {
	tb.Helper()
	return d.tag(tb, name, d.importOnce(tb, "muster-test/busybox:1", func(i *image) {
		i.addShell()
		i.instructions = []string{`CMD ["sh"]`}
	}))
}

// envoyEntryPoint behaves as that of Envoy's image does: a first argument that is a flag goes to Envoy, and root
// becomes user 101 unless ENVOY_UID is 0.
const envoyEntryPoint = `#!/bin/sh
set -e
case $1 in -*) set -- envoy "$@" ;; esac
if [ "$(id -u)" != 0 ] || [ "$ENVOY_UID" = 0 ]; then exec "$@"; fi
chown 101:101 /dev/stdout /dev/stderr
program=$(which "$1")
shift
exec start-stop-daemon -S -p /no/such/file -c "${ENVOY_UID:-101}:${ENVOY_GID:-101}" -x "$program" -- "$@"
`

// EnvoyImage gives a name to a stand-in for Envoy's ordinary image, and returns that name.
func (d *Docker) EnvoyImage(tb testing.TB, name string) string {
	tb.Helper()
	return d.tag(tb, name, d.importOnce(tb, "muster-test/envoy:1", func(i *image) {
		i.addEnvoy("envoy", 101)
		i.addShell()
		i.add("/docker-entrypoint.sh", 0o755, []byte(envoyEntryPoint))
		i.instructions = append(i.instructions, `ENTRYPOINT ["/docker-entrypoint.sh"]`, `CMD ["envoy", "-c", "/etc/envoy/envoy.yaml"]`)
	}))
}

// DistrolessEnvoyImage is EnvoyImage for the distroless image, which has no shell and does not run as root.
func (d *Docker) DistrolessEnvoyImage(tb testing.TB, name string) string {
	tb.Helper()
	return d.tag(tb, name, d.importOnce(tb, "muster-test/envoy:distroless", func(i *image) {
		i.addEnvoy("nonroot", 65532)
		i.instructions = append(i.instructions, "USER 65532", `ENTRYPOINT ["/usr/local/bin/envoy"]`, `CMD ["-c", "/etc/envoy/envoy.yaml"]`)
	}))
}

// MusterImage gives a name to Muster's image, and returns that name. It follows the last stage of the Dockerfile,
// with the binary under test. Where that is linked dynamically, as with the race detector, its libraries are added.
func (d *Docker) MusterImage(tb testing.TB, name string) string {
	tb.Helper()
	return d.tag(tb, name, d.importOnce(tb, "muster-test/muster:1", func(i *image) {
		_, stage, found := strings.Cut(ReadFile(tb, Source("Dockerfile")), "\nFROM scratch\n")
		if !found {
			tb.Fatal("the Dockerfile's last stage does not start from scratch")
		}
		for line := range strings.Lines(stage) {
			switch words := strings.Fields(line); {
			case len(words) == 0 || strings.HasPrefix(line, "#"):
			case words[0] == "COPY":
				i.copyFromBuild(words[1:])
			default:
				i.instructions = append(i.instructions, strings.TrimSpace(line))
			}
		}
	}))
}

func (d *Docker) tag(tb testing.TB, name, image string) string {
	tb.Helper()
	d.Command("tag", image, name).Output(tb)
	return name
}

func (d *Docker) buildApp(tb testing.TB) string {
	tb.Helper()
	binary := filepath.Join(d.folder, "app")
	_, err := Command{Path: "go", Args: []string{"build", "-C", Source("e2e/internal/rig/app"), "-buildvcs=false", "-ldflags=-s", "-o", binary}}.With("CGO_ENABLED=0").try(nil)
	Check(tb, err)
	return binary
}

// importOnce makes an image, unless the engine has it, and returns its name.
func (d *Docker) importOnce(tb testing.TB, name string, fill func(*image)) string {
	tb.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.imported[name] {
		return name
	}
	var archive bytes.Buffer
	i := &image{tb: tb, files: tar.NewWriter(&archive), paths: map[string]bool{}}
	fill(i)
	Check(tb, i.files.Close())
	args := []string{"import"}
	for _, instruction := range i.instructions {
		args = append(args, "--change", instruction)
	}
	_, err := d.call(&archive, append(args, "-", name)...)
	Check(tb, err)
	d.imported[name] = true
	return name
}

// image is an image in the making: its files, and the Dockerfile instructions that configure it.
type image struct {
	tb           testing.TB
	files        *tar.Writer
	paths        map[string]bool
	instructions []string
}

// addEntry adds an entry after its parent folders, which Docker would otherwise close to all but root. The first
// entry for a path wins.
func (i *image) addEntry(header tar.Header, content []byte) {
	if header.Name == "/" || i.paths[header.Name] {
		return
	}
	i.paths[header.Name] = true
	i.addFolder(path.Dir(header.Name), 0o755, 0, 0)
	header.Name, header.Size = header.Name[1:], int64(len(content))
	Check(i.tb, i.files.WriteHeader(&header))
	_, err := i.files.Write(content)
	Check(i.tb, err)
}

func (i *image) add(name string, mode int64, content []byte) {
	i.addEntry(tar.Header{Name: name, Mode: mode}, content)
}

func (i *image) addFolder(name string, mode int64, user, group int) {
	i.addEntry(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, Uid: user, Gid: group}, nil)
}

func (i *image) addFile(name, source string) {
	content, err := os.ReadFile(source)
	Check(i.tb, err)
	i.add(name, 0o755, content)
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// addProgram adds a program with the libraries that it needs.
func (i *image) addProgram(name, source string) {
	i.addFile(name, source)
	// ldd fails for a static program, and then lists nothing.
	for _, library := range libraryPath.FindAllStringSubmatch(Command{Path: "ldd", Args: []string{source}}.Run(i.tb).Stdout, -1) {
		i.addFile(library[1], library[1])
	}
}

func (i *image) addShell() {
	shell := Command{Path: "sh", Args: []string{"-c", "command -v busybox"}}.With("PATH=" + dockerPath())
	busybox := strings.TrimSpace(shell.Output(i.tb))
	i.addProgram("/bin/busybox", busybox)
	for name := range strings.FieldsSeq(Command{Path: busybox, Args: []string{"--list"}}.Output(i.tb)) {
		i.addEntry(tar.Header{Typeflag: tar.TypeSymlink, Name: "/bin/" + name, Linkname: "busybox"}, nil)
	}
}

// addEnvoy adds what both of Envoy's images have, with the one user besides root.
func (i *image) addEnvoy(user string, id int) {
	i.addProgram("/usr/local/bin/envoy", Program("envoy"))
	i.add("/etc/passwd", 0o644, fmt.Appendf(nil, "root:x:0:0::/root:/sbin/nologin\n%s:x:%d:%[2]d::/nonexistent:/sbin/nologin\n", user, id))
	i.add("/etc/group", 0o644, fmt.Appendf(nil, "root:x:0:\n%s:x:%d:\n", user, id))
	i.addFile(systemRoots, systemRoots)
	i.addFolder("/tmp", 0o1777, 0, 0)
	i.instructions = append(i.instructions, "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "EXPOSE 10000")
}

const systemRoots = "/etc/ssl/certs/ca-certificates.crt"

// copyFromBuild does what a COPY instruction of Muster's Dockerfile does.
func (i *image) copyFromBuild(words []string) {
	source, target := words[len(words)-2], words[len(words)-1]
	if strings.HasSuffix(target, "/") {
		target += path.Base(source)
	}
	var user, group int
	for _, word := range words {
		_, _ = fmt.Sscanf(word, "--chown=%d:%d", &user, &group) // Most words are something else.
	}
	switch source {
	case "/out/muster":
		i.addProgram(target, Program("muster"))
	case "/out/state":
		i.addFolder(target, 0o755, user, group)
	case "/src/LICENSE":
		i.addFile(target, Source("LICENSE"))
	case systemRoots:
		i.addFile(target, source)
	default:
		i.tb.Fatalf("the Dockerfile copies %s, for which the rig has no file", source)
	}
}
