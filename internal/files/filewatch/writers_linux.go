package filewatch

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// openForWriting reports whether any process has the file open for writing, in which case Linux refuses
// a read lease. Only the file's owner and root may ask; for others the answer is no.
func openForWriting(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // Closing the file releases it too.
	}
	// NFS gives the same refusal whenever it holds no delegation, which says nothing of writers.
	var filesystem unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(int(f.Fd()), &filesystem) != nil {
		return false
	}
	return !slices.Contains(networkFilesystems, uint32(filesystem.Type)) //nolint:gosec // Magic numbers have 32 bits on every platform.
}

var networkFilesystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
