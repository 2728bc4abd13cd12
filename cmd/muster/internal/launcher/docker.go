package launcher

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster/muster/bootstrap"
)

// Docker writes one command that has the bootstrap in it. The sockets are the absolute paths of
// those in the bootstrap. Their folders are mounted, since a server that restarts makes its socket anew.
func Docker(plan *bootstrap.Plan, sockets []string) ([]byte, error) {
	var inline bytes.Buffer
	if err := json.Compact(&inline, plan.Bootstrap); err != nil {
		return nil, err
	}
	words := []string{"docker", "run", "--rm", "--network", "host"}
	for _, socket := range sockets {
		folder := filepath.Dir(socket)
		if strings.Contains(folder, ":") || folder == "/" {
			return nil, fmt.Errorf("docker cannot mount the folder of socket %q", socket)
		}
		if volume := folder + ":" + folder; !slices.Contains(words, volume) {
			words = append(words, "--volume", volume)
		}
	}
	// The first two arguments name the bootstrap's file.
	words = slices.Concat(words, []string{plan.Launch.Image}, plan.Launch.Args("", nil)[2:], []string{"--config-yaml", inline.String()})
	return []byte(ShellWords(words...) + "\n"), nil
}
