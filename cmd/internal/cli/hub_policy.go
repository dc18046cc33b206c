package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/policyfile"
	"github.com/outseal/outseal/cmd/internal/terminal"
)

type hubPolicyCommands struct {
	Publish hubPublishCommand    `cmd:"" help:"Make a policy file the next version, for every sidecar that has none of its own."`
	List    hubPoliciesCommand   `cmd:"" help:"List the versions, with their authors and the sidecars' verdicts."`
	Show    hubPolicyShowCommand `cmd:"" help:"Print a version's text."`
}

type hubPublishCommand struct {
	File string `arg:"" help:"The policy file."`
	hubFlags
	jsonFlag
}

func (c *hubPublishCommand) Run(e *commandEnv) error {
	source, err := c.readPolicy(e)
	if err != nil {
		return err
	}
	return c.withHub(e, func(h *hub.Service) error {
		number, broadcast, err := h.Fleet.PublishPolicy(e.ctx, c.File, source, getOperator())
		if err != nil {
			return err
		}
		return errors.Join(printResult(e, c.jsonFlag, struct {
			Version int64 `json:"version"`
			hub.BroadcastResult
		}{number, broadcast}, fmt.Sprintf("Published as version %d.", number)), reportBroadcastResult(e, broadcast))
	})
}

// readPolicy waits for a process that is still writing the file. A pipe ends only when its writer does.
func (c *hubPublishCommand) readPolicy(e *commandEnv) ([]byte, error) {
	if info, err := os.Stat(c.File); c.File != "-" && err == nil && info.Mode().IsRegular() && info.Size() <= hub.MaxPolicyBytes {
		reader := policyfile.NewReader(c.File)
		defer reader.Close()
		// readInput reports a file that has grown past the limit.
		if source, err := reader.WaitAndRead(e.ctx); len(source) <= hub.MaxPolicyBytes {
			return source, err
		}
	}
	return e.readInput(c.File, hub.MaxPolicyBytes)
}

type hubPoliciesCommand struct {
	hubFlags
	jsonFlag
}

func (c *hubPoliciesCommand) Run(e *commandEnv) error {
	return c.withHub(e, func(h *hub.Service) error {
		versions, err := h.Fleet.ListPolicies(e.ctx)
		if err != nil {
			return err
		}
		heading := []string{"VERSION", "PUBLISHED", "BY", "APPLIED", "REJECTED", "WAITING", "SHA256"}
		return printList(e, c.jsonFlag, versions, "No policy has been published.", heading, func(v hub.PolicyVersion) []string {
			return []string{fmt.Sprint(v.Number), terminal.FormatTime(v.CreatedAt), v.Author, strconv.Itoa(v.AppliedCount), strconv.Itoa(v.RejectedCount), strconv.Itoa(v.PendingCount), v.SHA256}
		})
	})
}

type hubPolicyShowCommand struct {
	Version int64 `arg:"" optional:"" help:"Its number. Without one, the latest."`
	hubFlags
}

func (c *hubPolicyShowCommand) Run(e *commandEnv) error {
	return c.withHub(e, func(h *hub.Service) error {
		source, err := h.Fleet.LoadPolicySource(e.ctx, c.Version)
		if err == nil {
			_, err = e.stdout.Write(source)
		}
		return err
	})
}
