package filewatch

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// openForWriting uses the fact that Linux refuses a read lease while any process has the file open
// for writing. Only the file's owner and root may ask; for others the answer is no.
func openForWriting(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // Closing the file releases it too.
	}
	// NFS gives the same refusal whenever it holds no delegation, which says nothing of writers.
	var filesystem unix.Statfs_t
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(f.Fd()), &filesystem) == nil &&
		!slices.Contains(networkFilesystems, uint32(filesystem.Type)) //nolint:gosec // Magic numbers have 32 bits, in a field whose type varies by platform.
}

var networkFilesystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
