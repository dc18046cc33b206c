//go:build integration

package main

import "testing"

func TestScenariosRunWithPeers(t *testing.T) {
	runShortBenchmark(t, options{Scenarios: []string{"smtp-starttls", "https-single", "ledger"}}, 8)
}
