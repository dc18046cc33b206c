// Package testenv runs Outseal, simulated agents and mock upstreams on loopback for end-to-end tests.
// A package that uses it must call RunTests from TestMain.
package testenv

import (
	"os"
	"testing"

	"github.com/outseal/outseal/cmd/internal/cli"
)

// RunTests runs the tests of m. If RunMainVariable is set, it runs the outseal command and exits instead.
func RunTests(m *testing.M) {
	if os.Getenv(RunMainVariable) != "" {
		cli.Main()
	}
	m.Run()
}
