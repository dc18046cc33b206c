package policyfile

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// acquireReadLease blocks writers until file is closed. Only the file's owner gets a lease.
func acquireReadLease(file *os.File) error {
	// NFS and SMB clients return EAGAIN without a delegation, whether or not there is a writer.
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &filesystem); err != nil {
		return err
	}
	switch uint32(filesystem.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return errors.ErrUnsupported
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) {
		return ErrBeingWritten
	}
	return err
}

// writeWatcher monitors a file with inotify, which needs only read permission.
type writeWatcher struct {
	isStarted         bool
	inotifyFD         int
	watchDescriptor   int
	isWriteInProgress bool
}

// hasUnclosedWrite reports whether the file was modified since the first call, and not closed afterwards.
func (w *writeWatcher) hasUnclosedWrite(path string) bool {
	if !w.isStarted {
		descriptor, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return false
		}
		w.isStarted, w.inotifyFD = true, descriptor
	}
	if current, _ := unix.InotifyAddWatch(w.inotifyFD, path, unix.IN_MODIFY|unix.IN_CLOSE_WRITE); current != w.watchDescriptor {
		// The path names another inode or none. The kernel may have removed the old watch already.
		_, _ = unix.InotifyRmWatch(w.inotifyFD, uint32(w.watchDescriptor))
		w.watchDescriptor, w.isWriteInProgress = current, false
	}
	// The events of a watch on a file have no name, so their size is fixed.
	for event := make([]byte, unix.SizeofInotifyEvent); ; {
		if size, _ := unix.Read(w.inotifyFD, event); size != len(event) {
			return w.isWriteInProgress
		}
		if int(binary.NativeEndian.Uint32(event)) == w.watchDescriptor {
			w.isWriteInProgress = binary.NativeEndian.Uint32(event[4:])&unix.IN_MODIFY != 0
		}
	}
}

func (w *writeWatcher) close() error {
	if !w.isStarted {
		return nil
	}
	w.isStarted = false
	return unix.Close(w.inotifyFD)
}
