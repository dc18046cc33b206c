package doctor

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/netinit"
	"github.com/outseal/outseal/ledger/anchor"
)

// checkBypassProtection inspects the packet rules of this network namespace only.
func checkBypassProtection(_ context.Context, c *config.Config) []Finding {
	f := Finding{CheckName: "network", Status: StatusOK, Detail: "going around Outseal is blocked for this user"}
	switch installed, exempt := netinit.DetectRules(); {
	case !installed && c.TakeRedirected:
		f.Status, f.Detail, f.SuggestedFix = StatusFailed, "going around Outseal is not blocked: its packet rules are missing", "run `outseal netinit` in this network namespace"
	case !installed:
		f.Status, f.Detail = StatusWarning, "no packet rules here stop an agent from going around Outseal; a NetworkPolicy or firewall cannot be seen from here"
		f.SuggestedFix = "keep every credential from the agent, or close the network as docs/kubernetes.md describes"
	case exempt:
		f.Detail = fmt.Sprintf("going around Outseal is blocked for all but user %d, which must be Outseal's alone", os.Geteuid())
	}
	return []Finding{f}
}

// checkAnchors checks only that each anchor is reachable. `outseal verify` compares them with the ledger.
func checkAnchors(ctx context.Context, c *config.Config) (findings []Finding) {
	anchors, targets, err := c.BuildAnchors()
	if err != nil {
		return []Finding{newFinding("anchor", "", err, "correct that setting")}
	} else if len(anchors) == 0 {
		return []Finding{{"anchor", StatusWarning, "checkpoints go only to the log, so a rolled-back ledger may go unnoticed", "give --anchor a directory on another disk, or s3://BUCKET/PREFIX"}}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, storeURL := range targets.Stores {
		store, err := anchor.OpenStore(storeURL, config.DaysToDuration(c.LockDays))
		if err == nil {
			err = anchor.WalkCheckpoints(ctx, store, "doctor", func(string, []byte) error { return nil })
		}
		findings = append(findings, newFinding("anchor", storeURL+" can be listed", err, "check that the place exists, and that this user or its AWS credentials may use it"))
	}
	for _, witness := range c.Witness {
		address := strings.Fields(witness)[0]
		findings = append(findings, newFinding("anchor", "a witness answers", probeURL(ctx, address), "check the witness's URL, and that it is running"))
	}
	return findings
}

func probeURL(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
