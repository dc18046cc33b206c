//go:build !linux

package netinit

import "errors"

// Install returns an error: packet rules require Linux.
func (Rules) Install() error { return errors.New("packet rules need Linux") }
