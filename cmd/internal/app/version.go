package app

import "runtime/debug"

// version is set by the linker when the build has no access to a git tag, as in a Dockerfile.
var version string

// Version is the module version that the binary was built from.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
