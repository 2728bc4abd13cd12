package pipeline

import (
	"context"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/statefile"
)

func credentialsIn(stateDir string) statefile.File[auth.Memory] {
	return statefile.File[auth.Memory]{Path: filepath.Join(stateDir, "credentials.state"), Version: 1}
}

// recall comes before the first client.
func (d *door) recall() {
	if d.guard == nil || d.running.StateDir == "" {
		return
	}
	if memory := d.keeper.Load(); memory != nil {
		d.guard.Recall(memory)
	}
}

func (d *door) keepMemory(ctx context.Context) {
	if d.running.StateDir != "" {
		d.keeper.Run(ctx, d.guard.Memory)
	}
}

// Release lets through what is held back.
func (p *Pipeline) Release() admin.Released {
	released := admin.Released{Released: append([]string{}, p.watcher.Release()...)}
	p.logger.Info("release asked for", zap.Strings("released", released.Released))
	return released
}
