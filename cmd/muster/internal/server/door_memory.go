package server

import (
	"context"
	"path/filepath"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/statefile"
)

func credentialsIn(stateDir string) statefile.File[auth.Memory] {
	return statefile.File[auth.Memory]{Path: filepath.Join(stateDir, "credentials.state"), Version: 1}
}

// recall comes before the first client.
func (d *door) recall() {
	if d.guard == nil || d.running.Outages().StateDir == "" {
		return
	}
	if memory := d.keeper.Load(); memory != nil {
		d.guard.Recall(memory)
	}
}

func (d *door) keepMemory(ctx context.Context) {
	if d.running.Outages().StateDir != "" {
		d.keeper.Run(ctx, d.guard.Memory)
	}
}
