// Package launcher writes what starts a proxy: a docker command, a systemd unit or Nomad tasks.
package launcher

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/text/shell"
)

// asCaller are the options of docker run that let Envoy use the caller's files and sockets. Started as root, Envoy's
// image would change user.
const asCaller = `--user "$(id -u)" --env ENVOY_UID=0`

// asGateway are the options that let Envoy open ports below 1024 on the host's network, for which Docker gives no other
// user than root the right. Root is left no other right.
const asGateway = "--user 0 --env ENVOY_UID=0 --cap-drop ALL --cap-add NET_BIND_SERVICE --security-opt no-new-privileges"

// userOptions chooses the user that Envoy runs as. It is the image's, unless Envoy may need more than that one can do.
func userOptions(isGateway, usesCallersFiles bool) string {
	switch {
	case isGateway && usesCallersFiles:
		return " " + asGateway + " --cap-add DAC_OVERRIDE"
	case isGateway:
		return " " + asGateway
	case usesCallersFiles:
		return " " + asCaller
	}
	return ""
}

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
func Docker(plan *bootstrap.Plan, sockets []string, files bootstrap.TLS, isGateway bool) ([]byte, error) {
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
	docker, image, args := shell.Words(words...), []string{plan.Launch.Image}, plan.Launch.Args("/bootstrap.json", nil)
	docker += userOptions(isGateway, plan.Private || slices.Contains(words, "--volume"))
	if plan.Private {
		return fmt.Appendf(nil, privateScript, &inline, docker, shell.Words(slices.Concat(image, args)...)), nil
	}
	// The first two arguments name the bootstrap's file.
	return []byte(docker + " " + shell.Words(slices.Concat(image, args[2:], []string{"--config-yaml", inline.String()})...) + "\n"), nil
}
