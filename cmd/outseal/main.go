// Outseal is an egress proxy for AI agents. It inspects every outbound message, holds risky mail for review, and records
// each step in a verifiable ledger.
package main

import "github.com/outseal/outseal/cmd/internal/cli"

func main() { cli.Main() }
