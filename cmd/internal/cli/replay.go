package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/outseal/outseal/cmd/internal/render"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/provenance"
)

type replayCommand struct {
	ID       string `arg:"" help:"A message, as for why, or the id of a model call."`
	Endpoint string `required:"" placeholder:"URL" help:"Where to send the stored prompt, such as https://api.anthropic.com."`
	KeyFile  string `type:"path" placeholder:"FILE" help:"File with the endpoint's API key. OUTSEAL_MODEL_KEY can hold the key instead."`
	Model    string `placeholder:"NAME" help:"Ask this model instead of the stored one."`
	dataFlags
	jsonFlag
}

func (c *replayCommand) Run(e *commandEnv) error {
	address, err := url.Parse(strings.TrimSpace(c.Endpoint))
	if err != nil || address.Host == "" || address.Scheme != "https" && address.Scheme != "http" {
		return newUsageError("--endpoint is not a URL such as https://api.anthropic.com")
	}
	key := []byte(os.Getenv("OUTSEAL_MODEL_KEY"))
	if c.KeyFile != "" {
		if key, err = e.readInput(c.KeyFile, 1<<20); err != nil {
			return err
		}
	}
	stored, err := admin.LoadModelCall.Call(e.ctx, c.newClient(), c.ID)
	if err != nil {
		return err
	}
	replay, err := stored.Replay(e.ctx, provenance.Endpoint{URL: address, APIKey: strings.Trim(string(key), "\uFEFF \t\r\n"), Model: c.Model})
	if err != nil {
		return err
	}
	if c.JSON {
		err = terminal.WriteJSON(e.stdout, replay)
	} else {
		err = printReplay(e.stdout, &replay)
	}
	if err == nil && !replay.HasSameToolCalls {
		err = errReported
	}
	return err
}

func printReplay(out io.Writer, r *provenance.ReplayResult) error {
	w := bufio.NewWriter(out)
	result := "different: other tools were called"
	switch {
	case r.HasSameToolCalls && len(r.ReplayedReply.ToolCalls) == 0:
		result = "same: no tool was called either time"
	case r.HasSameToolCalls:
		result = "same: the same tools, with the same arguments"
	case r.HasSameToolNames:
		result = "different: the same tools, with other arguments"
	}
	facts := []render.Fact{{Label: "Model call", Value: strings.TrimSuffix(fmt.Sprintf("%s (%s)", r.CallID, r.MatchMethod), " ()")}, {Label: "Result", Value: result}}
	for _, reason := range r.RequestDifferences {
		facts = append(facts, render.Fact{Label: "Inexact", Value: reason})
	}
	if len(r.RequestDifferences) == 0 {
		facts = append(facts, render.Fact{Label: "Request", Value: "as the agent sent it"})
	}
	printFactTable(w, "", facts)
	printModelReply(w, "Then", r.OriginalReply)
	printModelReply(w, "Now", r.ReplayedReply)
	return w.Flush()
}

func printModelReply(w io.Writer, when string, reply calls.Reply) {
	printHeading(w, "%s, from model %s", when, formatReportedValue(reply.Model))
	fmt.Fprint(w, terminal.EscapeBlock("  "+quotePrefix, reply.Text))
	for _, t := range reply.ToolCalls {
		printToolCall(w, t)
	}
}
