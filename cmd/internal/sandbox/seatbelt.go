package sandbox

import (
	"fmt"
	"slices"
	"strings"
)

// seatbeltRules allows everything except access to other processes and the
// services that start a process outside the sandbox. The last matching rule applies.
const seatbeltRules = `(version 1)
(allow default)
(deny signal process-info* mach-task-name mach-priv-task-port)
(allow signal process-info* mach-task-name mach-priv-task-port (target same-sandbox))
(allow process-info-listpids)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny appleevent-send lsopen job-creation file-mount file-unmount)
(deny file-ioctl (ioctl-command TIOCSTI))
`

// buildSeatbeltArguments returns the options of macOS's sandbox-exec for spec.
// Paths are passed as parameters, so no path is parsed as profile source.
func buildSeatbeltArguments(spec Spec) []string {
	var arguments []string
	var profile strings.Builder
	profile.WriteString(seatbeltRules)
	addRule := func(format, path string) {
		name := fmt.Sprint("PATH_", len(arguments)/2)
		arguments = append(arguments, "-D", name+"="+path)
		fmt.Fprintf(&profile, format+"\n", `(param "`+name+`")`)
	}
	var ancestors []string
	for i, path := range slices.Concat(spec.HiddenPaths, spec.ReadOnlyPaths) {
		resolved := resolvePath(path)
		ancestors = slices.Concat(ancestors, resolved.directories, resolved.symlinks)
		if !resolved.exists {
			continue
		}
		addRule("(deny file-write* file-link (subpath %s))", resolved.target)
		if i < len(spec.HiddenPaths) {
			addRule("(deny file-read* (subpath %[1]s))\n(deny network-outbound (remote unix-socket (subpath %[1]s)))", resolved.target)
		}
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(ancestors))) {
		addRule("(deny file-write-unlink (literal %s))", path)
	}
	return append(arguments, "-p", profile.String())
}
