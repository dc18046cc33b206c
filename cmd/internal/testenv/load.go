package testenv

import (
	"strings"
)

// Values for tests that generate load.
const (
	LoadTestPolicy = DefaultPolicy + "limits: {recipients: 1000000}\nallow_hosts: [tools.example]\n"
	FillerLine     = "The nightly import finished with no errors, and nothing is waiting.\r\n"
	// UnknownOriginalText is in the permanent rejection of a retry whose original is in state unknown after a kill.
	UnknownOriginalText = "(state unknown)"
)

// GenerateFiller returns about size bytes of text that triggers no rule.
func GenerateFiller(size int) string { return strings.Repeat(FillerLine, size/len(FillerLine)) }
