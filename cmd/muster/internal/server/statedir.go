package server

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/netaddr"
)

// LockStateDir locks the folder in which a server saves its state, until unlock is called. If the configuration
// names none, it sets the default one, which follows from the xDS address as that was asked for.
func LockStateDir(c *config.Config, xdsAddr netaddr.Address, logger *zap.Logger) (unlock func(), err error) {
	var lock io.Closer
	switch {
	case c.StateDir == config.NoStateDir:
	case c.StateDir != "":
		lock, err = statefile.Lock(c.StateDir)
		if errors.Is(err, statefile.ErrLocked) {
			return nil, fmt.Errorf("--state-dir %s: %w: give each server a folder of its own", c.StateDir, err)
		} else if err != nil {
			// What is there may still be readable, and a failure to save becomes a problem.
			logger.Warn("the state folder cannot be locked", zap.Error(err))
		}
	case xdsAddr.Socket == "" && xdsAddr.Port == 0:
		// No proxy would find this server again after a restart.
	default:
		folder, err := makeDefaultStateDir(xdsAddr)
		if err == nil {
			lock, err = statefile.Lock(folder)
		}
		if err != nil {
			logger.Warn("no state is saved, as the default folder cannot be used; pass --state-dir",
				zap.String("folder", folder), zap.Error(err))
			break
		}
		c.StateDir = folder
		logger.Info("saving state", zap.String("folder", folder))
	}
	return func() {
		if lock != nil {
			_ = lock.Close()
		}
	}, nil
}

// makeDefaultStateDir makes the server's folder in the user's XDG state folder. With an error, it
// returns the folder that is at fault, if there is one.
func makeDefaultStateDir(xdsAddr netaddr.Address) (folder string, err error) {
	name, err := stateDirName(xdsAddr)
	if err != nil {
		return "", err
	}
	below := []string{"muster", name}
	switch state, home := os.Getenv("XDG_STATE_HOME"), os.Getenv("HOME"); {
	case filepath.IsAbs(state):
		folder = state
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return folder, err
		}
	case filepath.IsAbs(home):
		folder, below = home, append([]string{".local", "state"}, below...)
	default:
		return "", errors.New("neither XDG_STATE_HOME nor HOME is an absolute path")
	}
	for _, next := range below {
		if err := checkPrivate(folder, true); err != nil {
			return folder, err
		}
		folder = filepath.Join(folder, next)
		if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return folder, err
		}
	}
	return folder, checkPrivate(folder, false)
}

// checkPrivate refuses a folder in which another user could plant a state, and so decide where
// traffic goes. A parent may be sticky, like /tmp: only its owner can then replace what is in it.
func checkPrivate(folder string, isParent bool) error {
	info, err := os.Stat(folder)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d", stat.Uid)
	}
	if protected := isParent && info.Mode()&fs.ModeSticky != 0; info.Mode()&0o002 != 0 && !protected {
		return errors.New("every user may write to it")
	}
	return nil
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9.]`)

// stateDirName returns the name of a server's default folder: HOST-PORT, or for a socket a digest of its absolute path.
func stateDirName(xdsAddr netaddr.Address) (name string, err error) {
	socket := xdsAddr.Socket
	if socket == "" {
		host := cmp.Or(unfitForName.ReplaceAllString(xdsAddr.Host, "_"), "any")
		return fmt.Sprintf("%s-%d", host, xdsAddr.Port), nil
	}
	if abstract := socket[0] == '@'; !abstract {
		socket, err = filepath.Abs(socket)
	}
	return fmt.Sprintf("unix-%.8x", sha256.Sum256([]byte(socket))), err
}
