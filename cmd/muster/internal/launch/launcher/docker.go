// Package launcher writes what starts a proxy: a docker command, a systemd unit or Nomad tasks.
package launcher

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

// asCaller are the options of docker run that let Envoy read the caller's private files. Started as root, Envoy's
// image would change user.
const asCaller = `--user "$(id -u)" --env ENVOY_UID=0`

// privateScript passes a bootstrap in a temporary file, since every user of the host can read a command line.
const privateScript = `(
bootstrap=$(mktemp) || exit
trap 'rm -f "$bootstrap"' EXIT
trap exit INT TERM HUP
cat >"$bootstrap" <<'END'
%s
END
%s --volume "$bootstrap:/bootstrap.json:ro" %s
)
`

// Docker writes one command that has the bootstrap in it. The sockets are the absolute paths of
// those in the bootstrap. Their folders are mounted, since a server that restarts makes its socket anew.
func Docker(plan *bootstrap.Plan, sockets []string, files bootstrap.TLS) ([]byte, error) {
	var inline bytes.Buffer
	if err := json.Compact(&inline, plan.Bootstrap); err != nil {
		return nil, err
	}
	words := []string{"docker", "run", "--rm", "--network", "host"}
	mount := func(volume string) {
		if !slices.Contains(words, volume) {
			words = append(words, "--volume", volume)
		}
	}
	for _, socket := range sockets {
		folder := filepath.Dir(socket)
		if strings.Contains(folder, ":") || folder == "/" {
			return nil, fmt.Errorf("docker cannot mount the folder of socket %q", socket)
		}
		mount(folder + ":" + folder)
	}
	for _, file := range []string{files.CAFile, files.CertFile, files.KeyFile} {
		if strings.Contains(file, ":") {
			return nil, fmt.Errorf("docker cannot mount %q", file)
		}
		if file != "" {
			mount(file + ":" + file + ":ro")
		}
	}
	docker, image, args := ShellWords(words...), []string{plan.Launch.Image}, plan.Launch.Args("/bootstrap.json", nil)
	if plan.Private || files.KeyFile != "" {
		docker += " " + asCaller
	}
	if plan.Private {
		return fmt.Appendf(nil, privateScript, &inline, docker, ShellWords(slices.Concat(image, args)...)), nil
	}
	// The first two arguments name the bootstrap's file.
	return []byte(docker + " " + ShellWords(slices.Concat(image, args[2:], []string{"--config-yaml", inline.String()})...) + "\n"), nil
}

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// ShellWords quotes the words of a command for a POSIX shell.
func ShellWords(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
