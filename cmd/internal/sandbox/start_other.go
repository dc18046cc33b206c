//go:build !linux

package sandbox

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
)

const sandboxExecPath = "/usr/bin/sandbox-exec"

// Check returns an error if this system cannot enforce spec.
func Check(spec Spec) error {
	if runtime.GOOS != "darwin" {
		return fmt.Errorf("there is no sandbox for %s", runtime.GOOS)
	}
	spec, err := expandSpec(spec)
	if err != nil {
		return err
	}
	if output, err := exec.Command(sandboxExecPath, append(buildSeatbeltArguments(spec), "/usr/bin/true")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", sandboxExecPath, err, output)
	}
	return nil
}

// Start starts cmd in a sandbox that enforces spec. It modifies cmd.
func Start(spec Spec, cmd *exec.Cmd) (Process, error) {
	spec, err := expandSpec(spec)
	if err != nil {
		return nil, err
	}
	if _, err := exec.LookPath(cmd.Args[0]); err != nil {
		return nil, err
	}
	cmd.Path, cmd.Args = sandboxExecPath, slices.Concat([]string{sandboxExecPath}, buildSeatbeltArguments(spec), []string{"--"}, cmd.Args)
	return StartUnconfined(cmd)
}
