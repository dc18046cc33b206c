package cli

import (
	"errors"
	"fmt"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

type keyCommand struct {
	All bool `help:"Print every key that has signed, oldest first. The first verifies all that the ledger ever signed."`
	dataFlags
	jsonFlag
}

func (c *keyCommand) Run(e *commandEnv) error {
	keys, err := admin.ListKeys.Call(e.ctx, c.newClient(), admin.None{})
	for i, key := range keys {
		if c.All || i == len(keys)-1 {
			err = errors.Join(err, printResult(e, c.jsonFlag, key, key.PublicKey))
		}
	}
	return err
}

type rotateKeyCommand struct {
	dataFlags
	jsonFlag
}

func (c *rotateKeyCommand) Run(e *commandEnv) error {
	key, err := admin.RotateKey.Call(e.ctx, c.newClient(), getOperator())
	if err != nil {
		return err
	}
	fmt.Fprintln(e.stderr, "The old key still verifies old and new evidence. Give the new key to your witnesses.")
	return printResult(e, c.jsonFlag, chain.Key{PublicKey: key}, key)
}
