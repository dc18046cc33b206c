package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/egress/admin"
)

type proveCommand[T targetFlags] struct {
	ID     string `arg:"" help:"The message's id, or the start of it."`
	Out    string `placeholder:"FILE" default:"-" help:"Where to write the proof (default: standard output)."`
	Target T      `embed:""`
	jsonFlag
}

func (c *proveCommand[T]) Run(e *commandEnv) error {
	return c.Target.withService(e, func(service admin.Executor) error {
		p, err := admin.BuildProof.Call(e.ctx, service, c.ID)
		if err != nil {
			return err
		}
		if err := e.writeOutput(c.Out, func(w io.Writer) error { return json.NewEncoder(w).Encode(p) }); err != nil || c.Out == "-" {
			return err
		}
		result, keyFlags := map[string]string{"id": p.Message.String(), "file": c.Out}, "--key KEY"
		if h, isHub := service.(*hub.Service); isHub {
			l, err := h.FindMessageLedger(e.ctx, p.Message)
			if err != nil {
				return err
			}
			result["key"], result["witness_key"] = l.Key, h.Store.PublicKey
			keyFlags = "--key " + l.Key + " --witness-key " + h.Store.PublicKey
		}
		return printResult(e, c.jsonFlag, result, fmt.Sprintf(
			"Wrote the proof of %s to %s. It holds the whole message.\nTo check it: outseal verify --proof %[2]s %s", p.Message, c.Out, keyFlags))
	})
}
