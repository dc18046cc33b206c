package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// setUpMounts enforces spec in this process's mount namespace.
func setUpMounts(spec Spec) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("mounting in a user namespace: %w", err)
	}
	if err := pinDirectories(spec); err != nil {
		return err
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// A mount point can be unlinked or renamed from a mount namespace in which it is not a mount point.
	if err := os.WriteFile("/proc/sys/user/max_mnt_namespaces", []byte("0"), 0); err != nil {
		return err
	}
	// These paths are writable by uid, without capabilities: core_pattern runs a program; cgroup.kill kills processes.
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/sys"} {
		if err := bindMount(path, path, unix.MOUNT_ATTR_RDONLY); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	watcher, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("inotify_init: %w", err)
	}
	p := &mountProtector{spec: spec, inotifyFD: watcher, mountIDs: map[mountKey]uint64{}}
	if err := p.protectPaths(); err != nil {
		return err
	}
	go p.watchReplacements()
	return nil
}

// pinDirectories makes each ancestor of a protected path a mount point, which cannot be renamed or removed.
// It mounts them in a copy of the file tree that /proc then covers. In the visible
// tree, each mount would make rename(2) between ordinary directories fail with EXDEV.
func pinDirectories(spec Spec) error {
	var directories []string
	for _, path := range slices.Concat(spec.HiddenPaths, spec.ReadOnlyPaths) {
		directories = append(directories, resolvePath(path).directories...)
	}
	if err := bindMount("/", "/proc", 0); err != nil {
		return err
	}
	// Reverse order mounts a directory before its parent covers it.
	for _, directory := range slices.Backward(slices.Compact(slices.Sorted(slices.Values(directories)))) {
		if err := mountEmptyDirectory("/proc" + directory); err != nil {
			return err
		}
	}
	return nil
}

func mountEmptyDirectory(target string) error {
	if err := unix.Mount("outseal", target, "tmpfs", unix.MS_RDONLY, "mode=000"); err != nil {
		return fmt.Errorf("mounting a tmpfs on %s: %w", target, err)
	}
	return nil
}

// bindMount mounts source and its submounts on target. It follows no symlink in the last component of either.
// It cannot use open_tree(2), which counts against max_mnt_namespaces.
func bindMount(source, target string, attributes uint64) error {
	var links []string
	for _, path := range []string{source, target} {
		descriptor, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening %s: %w", path, err)
		}
		defer unix.Close(descriptor)
		links = append(links, fmt.Sprint("/proc/self/fd/", descriptor))
	}
	err := unix.Mount(links[0], links[1], "", unix.MS_BIND|unix.MS_REC, "")
	if err == nil {
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_SYMLINK_NOFOLLOW|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes})
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// mountProtector keeps a mount on each protected path. The kernel detaches
// the mount when a process outside the sandbox replaces the file.
type mountProtector struct {
	spec      Spec
	inotifyFD int
	// mountIDs maps each path to the ID of its most recent mount.
	mountIDs map[mountKey]uint64
}

type mountKey struct {
	path     string
	isHidden bool
}

func (p *mountProtector) protectPaths() error {
	// Every path is resolved first, because a symlink may be inside a directory that is about to be hidden.
	var keys []mountKey
	for i, path := range slices.Concat(p.spec.HiddenPaths, p.spec.ReadOnlyPaths) {
		resolved := resolvePath(path)
		for _, entry := range append(resolved.symlinks, resolved.target) {
			if _, err := unix.InotifyAddWatch(p.inotifyFD, filepath.Dir(entry), unix.IN_CREATE|unix.IN_MOVED_TO); err != nil && !isUnreachablePathError(err) {
				return fmt.Errorf("watching the directory of %s: %w", entry, err)
			}
			if entry != resolved.target || resolved.exists {
				keys = append(keys, mountKey{entry, entry == resolved.target && i < len(p.spec.HiddenPaths)})
			}
		}
	}
	for _, key := range keys {
		key.isHidden = slices.Contains(keys, mountKey{key.path, true})
		if err := p.mountEntry(key); err != nil {
			if _, statErr := os.Lstat(key.path); !isUnreachablePathError(statErr) {
				return err
			}
		}
	}
	return nil
}

// isUnreachablePathError reports whether err indicates a path that was removed or is inside a hidden directory.
func isUnreachablePathError(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES)
}

func (p *mountProtector) mountEntry(key mountKey) error {
	var stat unix.Statx_t
	readStat := func() error {
		return unix.Statx(unix.AT_FDCWD, key.path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat)
	}
	err := readStat()
	switch id, mounted := p.mountIDs[key]; {
	case err != nil, mounted && id == stat.Mnt_id && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, key.path == os.DevNull:
		return err
	case !key.isHidden:
		err = bindMount(key.path, key.path, unix.MOUNT_ATTR_RDONLY)
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		err = mountEmptyDirectory(key.path)
	default:
		// Opening a device on a nodev mount fails with EACCES, also for root.
		err = bindMount(os.DevNull, key.path, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
	}
	if err == nil {
		err = readStat()
		p.mountIDs[key] = stat.Mnt_id
	}
	return err
}

// watchReplacements terminates the sandbox if a replaced file cannot be protected.
func (p *mountProtector) watchReplacements() {
	for events := make([]byte, 64<<10); ; {
		_, err := unix.Read(p.inotifyFD, events)
		if err == nil {
			err = p.protectPaths()
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			fmt.Fprintln(os.Stderr, "outseal: ending the sandbox:", err)
			os.Exit(1)
		}
	}
}
