package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxSymlinks is the kernel's limit for one path lookup.
const maxSymlinks = 40

// resolvedPath is a path with every directory entry that its lookup uses.
// Replacing any of them would redirect the server to another file.
type resolvedPath struct {
	// target has no symlinks. If exists is false, it is the first entry that is missing or inaccessible.
	target      string
	exists      bool
	directories []string
	symlinks    []string
}

func resolvePath(path string) resolvedPath {
	resolved := resolvedPath{target: "/"}
	for remaining := strings.Split(path, "/"); len(remaining) > 0; {
		parent := resolved.target
		resolved.target, remaining = filepath.Join(parent, remaining[0]), remaining[1:]
		info, err := os.Lstat(resolved.target)
		switch {
		// A path such as /dev/stdin names a different file in each process.
		case err != nil, resolved.target == "/proc", resolved.target == "/dev/fd", len(resolved.symlinks) > maxSymlinks:
			return resolved
		case info.Mode()&os.ModeSymlink != 0:
			destination, err := os.Readlink(resolved.target)
			if err != nil {
				return resolved
			}
			resolved.symlinks = append(resolved.symlinks, resolved.target)
			remaining = append(strings.Split(destination, "/"), remaining...)
			resolved.target = parent
			if filepath.IsAbs(destination) {
				resolved.target = "/"
			}
		case info.IsDir() && resolved.target != "/":
			resolved.directories = append(resolved.directories, resolved.target)
		}
	}
	resolved.exists = true
	return resolved
}

func containsPath(directory, path string) bool {
	return path == directory || strings.HasPrefix(path, strings.TrimSuffix(directory, "/")+"/")
}

// expandSpec returns spec with the additional paths through which it could be bypassed.
func expandSpec(spec Spec) (Spec, error) {
	workingDirectory, err := os.Getwd()
	if err != nil {
		return spec, fmt.Errorf("finding the working directory: %w", err)
	}
	workingDirectory = resolvePath(workingDirectory).target
	for _, path := range spec.HiddenPaths {
		if resolved := resolvePath(path); resolved.exists && containsPath(resolved.target, workingDirectory) {
			return spec, fmt.Errorf("the working directory is inside %s, which is hidden from the agent", path)
		}
	}
	executable, err := os.Executable()
	if err != nil {
		return spec, err
	}
	required := []string{workingDirectory, resolvePath(os.Getenv("HOME")).target, resolvePath(os.TempDir()).target}
	return Spec{
		HiddenPaths:   slices.Concat(spec.HiddenPaths, listSymlinkTargets(spec.HiddenPaths), findDedicatedDirectories(spec, spec.HiddenPaths, required), listHostControlPaths()),
		ReadOnlyPaths: slices.Concat(spec.ReadOnlyPaths, listSymlinkTargets(spec.ReadOnlyPaths), findDedicatedDirectories(spec, spec.ReadOnlyPaths, required), []string{executable}, listStartupPaths()),
	}, nil
}

// listSymlinkTargets returns the files that paths reach through symlinks, which the sandbox may hide.
func listSymlinkTargets(paths []string) (targets []string) {
	for _, path := range paths {
		if resolved := resolvePath(path); resolved.exists && resolved.target != path {
			targets = append(targets, resolved.target)
		}
	}
	return targets
}

// findDedicatedDirectories returns the parents of files that hold only Outseal's
// files and contain none of the required directories. Protecting the parent also
// protects a file that is later replaced by a rename, with no interval in between.
func findDedicatedDirectories(spec Spec, files, required []string) (directories []string) {
	protected := map[string]bool{}
	for _, path := range slices.Concat(spec.HiddenPaths, spec.ReadOnlyPaths) {
		protected[resolvePath(path).target] = true
	}
	conventional := []string{resolvePath("/etc/outseal").target, resolvePath(os.Getenv("HOME") + "/.config/outseal").target}
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		directory := filepath.Dir(resolvePath(file).target)
		entries, err := os.ReadDir(directory)
		if err != nil || slices.ContainsFunc(required, func(path string) bool { return containsPath(directory, path) }) {
			continue
		}
		isUnrelated := func(entry os.DirEntry) bool {
			return entry.IsDir() || !protected[filepath.Join(directory, entry.Name())]
		}
		if slices.Contains(conventional, directory) || !slices.ContainsFunc(entries, isUnrelated) {
			directories = append(directories, directory)
		}
	}
	return directories
}

// listStartupPaths returns the user's existing files and directories whose commands run outside the sandbox at a later login.
func listStartupPaths() (paths []string) {
	home := os.Getenv("HOME")
	addPaths := func(names string, directories ...string) {
		for _, directory := range slices.Compact(directories) {
			for name := range strings.FieldsSeq(names) {
				if path := filepath.Join(directory, name); filepath.IsAbs(path) && resolvePath(path).exists {
					paths = append(paths, path)
				}
			}
		}
	}
	addPaths(".profile .shrc .bashrc .bashrc.d .bash_profile .bash_login .bash_logout .bash_aliases", home)
	addPaths(".ssh/authorized_keys .ssh/authorized_keys2 .ssh/rc Library/LaunchAgents", home)
	addPaths(".zshenv .zprofile .zshrc .zlogin .zlogout", home, os.Getenv("ZDOTDIR"))
	addPaths("fish/config.fish fish/conf.d fish/functions systemd/user autostart", filepath.Join(home, ".config"), os.Getenv("XDG_CONFIG_HOME"))
	return paths
}

// listHostControlPaths returns the sockets that start a command outside the
// sandbox on request, and the devices that expose raw storage or memory.
func listHostControlPaths() []string {
	paths := []string{"/var/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock", "/dev/mem"}
	if os.Geteuid() == 0 {
		paths = append(paths, "/run/systemd/private", "/run/dbus/system_bus_socket")
	}
	for _, directory := range []string{os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprint("/run/user/", os.Geteuid())} {
		for _, name := range []string{"bus", "systemd/private", "docker.sock", "podman/podman.sock"} {
			if filepath.IsAbs(directory) {
				paths = append(paths, filepath.Join(directory, name))
			}
		}
	}
	if socket, _, _ := strings.Cut(os.Getenv("TMUX"), ","); filepath.IsAbs(socket) {
		paths = append(paths, socket)
	}
	devices, _ := os.ReadDir("/dev") // A directory that cannot be listed is treated as empty.
	for _, device := range devices {
		if device.Type() == os.ModeDevice {
			paths = append(paths, "/dev/"+device.Name())
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !resolvePath(path).exists })
}
