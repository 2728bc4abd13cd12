package publish

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/muster/muster/cmd/muster/internal/launch/taskapi"
)

// secret is an item of a variable, and its file in a replica's secrets folder.
type secret struct {
	variable, item, file string
	optional             bool
}

var secrets = []secret{
	{variable: keysPath, item: "ca_roots", file: "ca/roots.pem"},
	{variable: keysPath, item: "ca_signer", file: "ca/signer.pem"},
	{variable: keysPath, item: "ca_key", file: "ca/signer.key"},
	{variable: keysPath, item: "tls_cert", file: "xds.pem"},
	{variable: keysPath, item: "tls_key", file: "xds.key"},
	{variable: keysPath, item: "admin_token", file: adminTokenFile},
	{variable: httpsPath, item: "https_cert", file: "https/gateway.pem", optional: true},
	{variable: httpsPath, item: "https_key", file: "https/gateway.key", optional: true},
}

// Fetch keeps what [Nomad] has published in files of the task's secrets folder, until ctx ends. It returns once the files
// are there, or ctx has ended. Those from before a restart of the task will do, so that a replica can restart while
// Nomad is down.
func Fetch(ctx context.Context, task *taskapi.Client) error {
	var waits []<-chan struct{}
	isRestart := true
	for _, s := range secrets {
		path := filepath.Join(task.Secrets, s.file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		isRestart = isRestart && (s.optional || exists(path))
		settled := make(chan struct{})
		settle := sync.OnceFunc(func() { close(settled) })
		waits = append(waits, settled)
		go task.Mirror(ctx, taskapi.Item(s.variable, s.item), path, func() {
			if s.optional || exists(path) {
				settle()
			}
		})
	}
	if isRestart {
		return nil
	}
	for _, settled := range waits {
		select {
		case <-settled:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
