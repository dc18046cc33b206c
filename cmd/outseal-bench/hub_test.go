package main

import (
	"slices"
	"testing"
)

func TestHubSearchRunsOnlyWhenNamed(t *testing.T) {
	for expected, patterns := range map[bool][]string{false: nil, true: {"hub-search"}} {
		selected, err := selectScenarios(patterns, true)
		requireNoError(t, err)
		if slices.ContainsFunc(selected, func(s scenario) bool { return s.name == "hub-search" }) != expected {
			t.Errorf("patterns %q select hub-search: %v", patterns, !expected)
		}
	}
}
